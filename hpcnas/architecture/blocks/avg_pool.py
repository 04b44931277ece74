"""`avgpool(size,stride=size,pad=valid)`"""

from hpcnas.architecture.block import Array, Graph, Module
from hpcnas.architecture.blocks.pool import Pool
from hpcnas.architecture.geometry import Shape


class AvgPool(Pool):
    """Takes the mean of each window, leaving padding out."""

    word = "avgpool"
    frequency = 0

    def forward(self, module: Module, x: Array, training: bool) -> Array:
        return module.avg_pool(x, self.size, self.stride, self.pad)

    def onnx(self, graph: Graph, x: str, shape: Shape) -> str:
        return graph.node("AveragePool", x, **graph.window(shape, self.size, self.stride, self.pad))
