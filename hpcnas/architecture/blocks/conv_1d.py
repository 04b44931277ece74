"""`conv1d(filters,k=5,along=width,pool=1)`"""

import math
from collections.abc import Sequence
from random import Random
from typing import Self

from hpcnas.architecture.block import Array, Block, Footprint, Graph, Module, resize_or_redraw
from hpcnas.architecture.blocks.batch_norm import BatchNorm
from hpcnas.architecture.blocks.region_max import onnx_tile_max, tiled
from hpcnas.architecture.genes import ValueLists, gene
from hpcnas.architecture.geometry import MAX_WIDTH, MAX_WINDOW, SIDES, Shape, Side, feature_map

_RESIZING = 0.5  # the share of mutations that change the width


class Conv1d(Block):
    """Applies a convolution and max pooling along one side of the map, then batch norm and ReLU."""

    word = "conv1d"
    frequency = 2
    family = "convolution"

    filters: int = gene(1, MAX_WIDTH, choices="filters")
    k: int = gene(1, MAX_WINDOW, default=5, choices="k", always_written=True)
    along: Side = gene(default="width", choices=SIDES)
    pool: int = gene(1, MAX_WINDOW, default=1, choices=(1, 2, 4))

    def window(self, length: int) -> tuple[int, int]:
        """Returns the height and width of a window that has this length along the block's side."""
        return (length, 1) if self.along == "height" else (1, length)

    def output(self, shape: Shape) -> Shape:
        return *tiled(feature_map(shape), self.window(self.pool))[:2], self.filters

    def params(self, shape: Shape) -> int:
        return (self.k * shape[-1] + 2) * self.filters

    def flops(self, shape: Shape) -> int:
        return 2 * self.k * math.prod(shape) * self.filters

    def forward(self, module: Module, x: Array, training: bool) -> Array:
        x = module.convolve(x, self.filters, self.window(self.k))
        return module.batch_norm(module.tile_max(x, self.window(self.pool)), training, relu=True)

    def onnx(self, graph: Graph, x: str, shape: Shape) -> str:
        kernel = graph.kernel()
        x = graph.node("Conv", x, kernel, **graph.window(shape, self.window(self.k), 1, "same"))
        x = onnx_tile_max(graph, x, shape, self.window(self.pool))
        return graph.node("Relu", BatchNorm().onnx(graph, x, self.output(shape)))

    @classmethod
    def variants(cls, choices: ValueLists) -> list[Self]:
        """Offers one kernel size and every second width, which keeps an agent's actions few."""
        widths, k = choices["filters"][::2], max(choices["k"])
        return [cls(width, k, side, pool) for width in widths for side in SIDES for pool in (1, 2)]

    def mutate(self, choices: ValueLists, random: Random) -> Self:
        """Makes the block one step wider or narrower, or draws another gene again."""
        return resize_or_redraw(self, choices, random, _RESIZING)

    def may_follow(self, before: Sequence[Block], shape: Shape) -> bool:
        return len(shape) == 3 and shape[SIDES.index(self.along)] > 1

    def features(self) -> dict[str, float]:
        genes = {"conv filters": math.log2(self.filters) / 7, "conv kernel": self.k / 7}
        return {"conv": 1, "bn": 1, f"along {self.along}": 1, "maxpool size": self.pool / 7, **genes}

    def footprints(self, shape: Shape) -> list[Footprint]:
        return [Footprint(self.k, 1, self.filters), Footprint(self.pool, self.pool)]
