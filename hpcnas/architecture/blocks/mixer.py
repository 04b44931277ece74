"""`mixer`"""

import math
from collections.abc import Sequence

import numpy as np

from hpcnas.architecture.block import Array, Block, Graph, Module
from hpcnas.architecture.geometry import Shape, feature_map

_MOST_PIXELS = 256  # in the default space, since the weights grow with their square


class Mixer(Block):
    """Adds to each channel a dense layer across its pixels, as in MLP-Mixer (Tolstikhin et al., 2021)."""

    word = "mixer"
    frequency = 0.5
    family = "dense"

    def output(self, shape: Shape) -> Shape:
        return feature_map(shape)

    def params(self, shape: Shape) -> int:
        return (pixels := shape[0] * shape[1]) * (pixels + 1)

    def flops(self, shape: Shape) -> int:
        return 2 * shape[0] * shape[1] * math.prod(shape)

    def forward(self, module: Module, x: Array, training: bool) -> Array:
        batch, height, width, channels = x.shape
        rows = x.transpose(0, 3, 1, 2).reshape(batch * channels, -1)
        mixed = module.bias_and_activate(module.linear(rows, height * width), "relu")
        return x + mixed.reshape(batch, channels, height, width).transpose(0, 2, 3, 1)

    def onnx(self, graph: Graph, x: str, shape: Shape) -> str:
        rows = graph.node("Reshape", x, np.array([0, 0, -1], np.int64))
        mixed = graph.node("Add", graph.node("MatMul", rows, graph.weight("kernel")), graph.weight("bias"))
        return graph.node("Add", x, graph.node("Reshape", graph.node("Relu", mixed), graph.node("Shape", x)))

    def may_follow(self, before: Sequence[Block], shape: Shape) -> bool:
        return bool(before) and len(shape) == 3 and 1 < shape[0] * shape[1] <= _MOST_PIXELS
