"""`depthwise(k=3)`"""

import math
from collections.abc import Sequence

from hpcnas.architecture.block import Array, Block, Footprint, Graph, Module
from hpcnas.architecture.blocks.batch_norm import BatchNorm
from hpcnas.architecture.genes import gene
from hpcnas.architecture.geometry import MAX_WINDOW, Shape, feature_map


class Depthwise(Block):
    """Convolves each channel with a kernel of its own, then applies batch norm and ReLU."""

    word = "depthwise"
    frequency = 0.5
    family = "convolution"

    k: int = gene(1, MAX_WINDOW, default=3, choices="k", always_written=True)

    def output(self, shape: Shape) -> Shape:
        return feature_map(shape)

    def params(self, shape: Shape) -> int:
        return (self.k**2 + 2) * shape[-1]

    def flops(self, shape: Shape) -> int:
        return 2 * self.k**2 * math.prod(shape)

    def forward(self, module: Module, x: Array, training: bool) -> Array:
        channels = x.shape[-1]
        return module.batch_norm(module.convolve(x, channels, self.k, groups=channels), training, relu=True)

    def onnx(self, graph: Graph, x: str, shape: Shape) -> str:
        kernel, window = graph.kernel(), graph.window(shape, self.k, 1, "same")
        x = graph.node("Conv", x, kernel, group=shape[-1], **window)
        return graph.node("Relu", BatchNorm().onnx(graph, x, shape))

    def may_follow(self, before: Sequence[Block], shape: Shape) -> bool:
        return bool(before)

    def features(self) -> dict[str, float]:
        return {"depthwise": 1, "conv kernel": self.k / 7}

    def footprints(self, shape: Shape) -> list[Footprint]:
        return [Footprint(self.k, 1)]
