"""`conv(filters,k=3,stride=1,pad=same,act=relu)`"""

import math

from hpcnas.architecture.activations import ActivationName, activation_features, onnx_activation
from hpcnas.architecture.block import Array, Block, Footprint, Graph, Module
from hpcnas.architecture.genes import gene
from hpcnas.architecture.geometry import MAX_WIDTH, MAX_WINDOW, Padding, Shape, slide


class Conv(Block):
    """Applies a convolution, a bias and an activation."""

    word = "conv"
    frequency = 0
    family = "convolution"

    filters: int = gene(1, MAX_WIDTH, choices="filters")
    k: int = gene(1, MAX_WINDOW, default=3, choices="k", always_written=True)
    stride: int = gene(1, MAX_WINDOW, default=1)
    pad: Padding = "same"
    act: ActivationName = "relu"

    def output(self, shape: Shape) -> Shape:
        return *slide(shape, self.k, self.stride, self.pad), self.filters

    def params(self, shape: Shape) -> int:
        return (self.k**2 * shape[-1] + 1) * self.filters

    def flops(self, shape: Shape) -> int:
        return 2 * self.k**2 * shape[-1] * math.prod(self.output(shape))

    def forward(self, module: Module, x: Array, training: bool) -> Array:
        x = module.convolve(x, self.filters, self.k, self.stride, self.pad)
        return module.bias_and_activate(x, self.act)

    def onnx(self, graph: Graph, x: str, shape: Shape) -> str:
        kernel = graph.kernel()
        x = graph.node("Conv", x, kernel, **graph.window(shape, self.k, self.stride, self.pad))
        return onnx_activation(graph, x, self.output(shape), self.act)

    def features(self) -> dict[str, float]:
        width = math.log2(self.filters) / 7
        genes = {"conv filters": width, "conv kernel": self.k / 7, "conv stride": self.stride / 3}
        return {"conv": 1, **genes, **activation_features(self.act)}

    def footprints(self, shape: Shape) -> list[Footprint]:
        return [Footprint(self.k, self.stride, self.filters)]
