"""`gap`"""

import math
from collections.abc import Sequence

from hpcnas.architecture.block import Array, Block, Graph, Module
from hpcnas.architecture.geometry import Shape, feature_map


class GlobalAvgPool(Block):
    """Takes the mean of each channel."""

    word = "gap"
    frequency = 2
    family = "pooling"

    def output(self, shape: Shape) -> Shape:
        return feature_map(shape)[-1:]

    def forward(self, module: Module, x: Array, training: bool) -> Array:
        return module.global_avg_pool(x)

    def onnx(self, graph: Graph, x: str, shape: Shape) -> str:
        return graph.node("Flatten", graph.node("GlobalAveragePool", x))

    def may_follow(self, before: Sequence[Block], shape: Shape) -> bool:
        return bool(before) and math.prod(shape[:2]) > 1
