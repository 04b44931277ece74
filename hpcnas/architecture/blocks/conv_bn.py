"""`convbn(filters,k=3,stride=1,pool=1)`"""

from dataclasses import replace
from random import Random
from typing import Self

from hpcnas.architecture.block import Array, Block, Footprint, Graph, Module, resize_or_redraw
from hpcnas.architecture.blocks.batch_norm import BatchNorm
from hpcnas.architecture.blocks.conv import Conv
from hpcnas.architecture.blocks.max_pool import MaxPool
from hpcnas.architecture.genes import ValueLists, gene
from hpcnas.architecture.geometry import MAX_WIDTH, MAX_WINDOW, Shape

_RESIZING = 0.7  # of its mutations


class ConvBn(Block):
    """Applies a convolution, max pooling, batch norm and ReLU. Pooling first leaves the rest less work."""

    word = "convbn"
    frequency = 6
    family = "convolution"

    filters: int = gene(1, MAX_WIDTH, choices="filters")
    k: int = gene(1, MAX_WINDOW, default=3, choices="k", always_written=True)
    stride: int = gene(1, MAX_WINDOW, default=1)
    pool: int = gene(1, MAX_WINDOW, default=1, choices=(1, 2))

    @property
    def conv(self) -> Conv:
        return Conv(self.filters, self.k, self.stride)

    def output(self, shape: Shape) -> Shape:
        return MaxPool(self.pool).output(self.conv.output(shape))

    def params(self, shape: Shape) -> int:
        return (self.k**2 * shape[-1] + 2) * self.filters

    def flops(self, shape: Shape) -> int:
        return self.conv.flops(shape)

    def forward(self, module: Module, x: Array, training: bool) -> Array:
        x = module.convolve(x, self.filters, self.k, self.stride)
        x = module.max_pool(x, self.pool, self.pool)
        return module.batch_norm(x, training, relu=True)

    def onnx(self, graph: Graph, x: str, shape: Shape) -> str:
        x = self.conv.onnx_convolution(graph, x, shape)
        x = MaxPool(self.pool).onnx(graph, x, self.conv.output(shape))
        return graph.node("Relu", BatchNorm().onnx(graph, x, self.output(shape)))

    @classmethod
    def variants(cls, choices: ValueLists) -> list[Self]:
        return [
            replace(form, stride=stride) for form in super().variants(choices) for stride in choices["stride"]
        ]

    @classmethod
    def draw(cls, choices: ValueLists, random: Random) -> Self:
        return cls(random.choice(choices["filters"]), pool=random.choice((1, 1, 2)))

    def mutate(self, choices: ValueLists, random: Random) -> Self:
        """Mostly makes the block one step wider or narrower."""
        return resize_or_redraw(self, choices, random, _RESIZING)

    def absorb(self, following: Block) -> Block | None:
        """Takes in a pool, which costs less before the batch norm."""
        return replace(self, pool=2) if self.pool == 1 and following == MaxPool(2) else None

    def features(self) -> dict[str, float]:
        return self.conv.features() | (MaxPool(self.pool).features() if self.pool > 1 else {}) | {"bn": 1}

    def footprints(self, shape: Shape) -> list[Footprint]:
        return [Footprint(self.k, self.stride, self.filters), Footprint(self.pool, self.pool)]
