"""`flatten`"""

import math

from hpcnas.architecture.block import Array, Block, Graph, Module
from hpcnas.architecture.geometry import Shape


class Flatten(Block):
    """Turns a feature map into a vector, in the order height, width, channel."""

    word = "flatten"
    frequency = 0

    def output(self, shape: Shape) -> Shape:
        return (math.prod(shape),)

    def forward(self, module: Module, x: Array, training: bool) -> Array:
        return module.flatten(x)

    def onnx(self, graph: Graph, x: str, shape: Shape) -> str:
        return graph.node("Flatten", graph.node("Transpose", x, perm=[0, 2, 3, 1])) if len(shape) > 1 else x
