"""`fold(side)`"""

from collections.abc import Sequence

import numpy as np

from hpcnas.architecture.block import Array, Block, Graph, Module
from hpcnas.architecture.genes import gene
from hpcnas.architecture.geometry import SIDES, Shape, Side, feature_map


class Fold(Block):
    """Moves one side of the map into its channels, so that the next kernel spans that whole side.

    It suits a side on which position has a meaning of its own, such as a spectrogram's frequencies.
    """

    word = "fold"
    frequency = 1

    side: Side = gene(choices=SIDES)

    def output(self, shape: Shape) -> Shape:
        height, width, channels = feature_map(shape)
        return (1, width, height * channels) if self.side == "height" else (height, 1, width * channels)

    def forward(self, module: Module, x: Array, training: bool) -> Array:
        shape = len(x), *self.output(x.shape[1:])
        return (x.swapaxes(1, 2) if self.side == "height" else x).reshape(shape)

    def onnx(self, graph: Graph, x: str, shape: Shape) -> str:
        height, width, channels = self.output(shape)
        x = graph.node("Transpose", x, perm=[0, 2, 1, 3] if self.side == "height" else [0, 3, 1, 2])
        return graph.node("Reshape", x, np.array([-1, channels, height, width], np.int64))

    def may_follow(self, before: Sequence[Block], shape: Shape) -> bool:
        return len(shape) == 3 and min(shape[:2]) > 1
