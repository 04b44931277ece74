"""`maxpool(size,stride=size,pad=valid)`"""

from collections.abc import Sequence

from hpcnas.architecture.block import Array, Block, Graph, Module
from hpcnas.architecture.blocks.pool import Pool
from hpcnas.architecture.geometry import Shape


class MaxPool(Pool):
    """Takes the largest value of each window."""

    word = "maxpool"
    frequency = 1

    def forward(self, module: Module, x: Array, training: bool) -> Array:
        return module.max_pool(x, self.size, self.stride, self.pad)

    def onnx(self, graph: Graph, x: str, shape: Shape) -> str:
        if self.size == self.stride == 1:
            return x
        return graph.node("MaxPool", x, **graph.window(shape, self.size, self.stride, self.pad))

    def may_follow(self, before: Sequence[Block], shape: Shape) -> bool:
        return bool(before) and not before[-1].absorb(MaxPool(2))
