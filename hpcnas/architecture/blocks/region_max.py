"""`regionmax(rows=1,columns=1)`"""

import math
from collections.abc import Sequence

from hpcnas.architecture.block import Array, Block, Graph, Module
from hpcnas.architecture.genes import gene
from hpcnas.architecture.geometry import MAX_WINDOW, Shape, feature_map


class RegionMax(Block):
    """Cuts the map into a grid of regions, and takes each channel's maximum in each.

    With one region, it is global max pooling.
    """

    word = "regionmax"
    frequency = 2
    family = "pooling"

    rows: int = gene(1, MAX_WINDOW, default=1, choices=(1, 2, 3))
    columns: int = gene(1, MAX_WINDOW, default=1, choices=(1, 2, 3))

    def tile(self, shape: Shape) -> tuple[int, int]:
        """Returns a region's height and width. The last regions may be smaller."""
        height, width, _ = feature_map(shape)
        return math.ceil(height / self.rows), math.ceil(width / self.columns)

    def output(self, shape: Shape) -> Shape:
        return tiled(shape, self.tile(shape))

    def forward(self, module: Module, x: Array, training: bool) -> Array:
        return module.tile_max(x, self.tile(x.shape[1:]))

    def onnx(self, graph: Graph, x: str, shape: Shape) -> str:
        return onnx_tile_max(graph, x, shape, self.tile(shape))

    def may_follow(self, before: Sequence[Block], shape: Shape) -> bool:
        """Allows the block only where it shrinks the map, and no side has more regions than pixels."""
        fits = len(shape) == 3 and self.rows <= shape[0] and self.columns <= shape[1]
        return bool(before) and fits and self.output(shape) != shape


def tiled(shape: Shape, tile: tuple[int, int]) -> Shape:
    """Returns the shape of a map that has one pixel for each tile of this one."""
    return math.ceil(shape[0] / tile[0]), math.ceil(shape[1] / tile[1]), shape[2]


def onnx_tile_max(graph: Graph, x: str, shape: Shape, tile: tuple[int, int]) -> str:
    """Adds the ONNX form of `module.tile_max`."""
    pads = [0, 0, -shape[0] % tile[0], -shape[1] % tile[1]]
    return graph.node("MaxPool", x, kernel_shape=tile, strides=tile, pads=pads)
