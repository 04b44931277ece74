"""`convbn(filters,k=3,stride=1,pool=1,dilation=1,groups=1,act=relu)`"""

from dataclasses import replace
from itertools import product
from random import Random
from typing import Self

from hpcnas.architecture.activations import ACTIVATIONS, ActivationName, activation_features
from hpcnas.architecture.block import Array, Block, Footprint, Graph, Module, resize_or_redraw
from hpcnas.architecture.blocks.batch_norm import BatchNorm
from hpcnas.architecture.blocks.conv import Conv
from hpcnas.architecture.blocks.max_pool import MaxPool
from hpcnas.architecture.genes import ValueLists, gene
from hpcnas.architecture.geometry import MAX_WIDTH, MAX_WINDOW, Shape
from hpcnas.errors import InputError

_RESIZING = 0.5  # the share of mutations that change the width


class ConvBn(Block):
    """Applies a convolution, max pooling, batch norm and an activation. Pooling first saves work."""

    word = "convbn"
    frequency = 6
    family = "convolution"

    filters: int = gene(1, MAX_WIDTH, choices="filters")
    k: int = gene(1, MAX_WINDOW, default=3, choices="k", always_written=True)
    stride: int = gene(1, MAX_WINDOW, default=1)
    pool: int = gene(1, MAX_WINDOW, default=1, choices=(1, 2))
    dilation: int = gene(1, 16, default=1, choices=(1, 2))
    groups: int = gene(1, MAX_WIDTH, default=1, choices=(1, 2, 4))
    act: ActivationName = gene(default="relu", choices=("relu", "gelu", "silu"))

    @property
    def conv(self) -> Conv:
        return Conv(self.filters, self.k, self.stride)

    @property
    def span(self) -> int:
        """Returns the side of the dilated kernel, in pixels."""
        return (self.k - 1) * self.dilation + 1

    def output(self, shape: Shape) -> Shape:
        if shape[-1] % self.groups or self.filters % self.groups:
            raise InputError(
                f"{self.groups} groups do not divide {shape[-1]} channels and {self.filters} filters"
            )
        return MaxPool(self.pool).output(self.conv.output(shape))

    def params(self, shape: Shape) -> int:
        return (self.k**2 * shape[-1] // self.groups + 2) * self.filters

    def flops(self, shape: Shape) -> int:
        return self.conv.flops(shape) // self.groups

    def forward(self, module: Module, x: Array, training: bool) -> Array:
        x = module.convolve(x, self.filters, self.k, self.stride, dilation=self.dilation, groups=self.groups)
        x = module.batch_norm(module.max_pool(x, self.pool, self.pool), training, relu=self.act == "relu")
        return x if self.act == "relu" else module.activate(x, self.act)

    def onnx(self, graph: Graph, x: str, shape: Shape) -> str:
        window = graph.window(shape, self.span, self.stride, "same") | {"kernel_shape": [self.k] * 2}
        kernel = graph.kernel()
        x = graph.node("Conv", x, kernel, dilations=[self.dilation] * 2, group=self.groups, **window)
        x = MaxPool(self.pool).onnx(graph, x, self.conv.output(shape))
        return ACTIVATIONS[self.act].onnx(graph, BatchNorm().onnx(graph, x, self.output(shape)))

    @classmethod
    def variants(cls, choices: ValueLists) -> list[Self]:
        """Leaves the rarer genes to mutations, which keeps an agent's actions few."""
        return [cls(*genes) for genes in product(choices["filters"], choices["k"], choices["stride"], (1, 2))]

    @classmethod
    def draw(cls, choices: ValueLists, random: Random) -> Self:
        return cls(random.choice(choices["filters"]), pool=random.choice((1, 1, 2)))

    def mutate(self, choices: ValueLists, random: Random) -> Self:
        """Makes the block one step wider or narrower, or draws another gene again."""
        return resize_or_redraw(self, choices, random, _RESIZING)

    def absorb(self, following: Block) -> Block | None:
        """Merges a following 2x2 max pool into the block, where it runs before batch norm and saves work."""
        return replace(self, pool=2) if self.pool == 1 and following == MaxPool(2) else None

    def features(self) -> dict[str, float]:
        pool = MaxPool(self.pool).features() if self.pool > 1 else {}
        rare = {"dilation": self.dilation - 1, "groups": 1 - 1 / self.groups}
        return self.conv.features() | pool | rare | activation_features(self.act) | {"bn": 1}

    def footprints(self, shape: Shape) -> list[Footprint]:
        return [Footprint(self.span, self.stride, self.filters), Footprint(self.pool, self.pool)]
