"""`bn`"""

from hpcnas.architecture.block import Array, Block, Graph, Module
from hpcnas.architecture.geometry import Shape

EPSILON = 1e-5


class BatchNorm(Block):
    """Normalises each channel (Ioffe and Szegedy, 2015)."""

    word = "bn"
    frequency = 0

    def params(self, shape: Shape) -> int:
        return 2 * shape[-1]

    def forward(self, module: Module, x: Array, training: bool) -> Array:
        return module.batch_norm(x, training)

    def onnx(self, graph: Graph, x: str, shape: Shape) -> str:
        weights = map(graph.weight, ("scale", "bias", "mean", "var"))
        return graph.node("BatchNormalization", x, *weights, epsilon=EPSILON)
