"""`resize(height,width)`"""

from functools import cache

import numpy as np

from hpcnas.architecture.block import Array, Block, Graph, Module
from hpcnas.architecture.genes import gene
from hpcnas.architecture.geometry import MAX_WINDOW, Shape, feature_map


class Resize(Block):
    """Scales the map to this height and width, by bilinear interpolation with antialiasing.

    As a network's first layer it sets the resolution, and training then reads images that were resized once.
    Like the decoding of images, it counts no FLOPs.
    """

    word = "resize"
    frequency = 0  # the default space sets the resolution with a mutation of its own

    height: int = gene(1, MAX_WINDOW)
    width: int = gene(1, MAX_WINDOW)

    def __str__(self) -> str:
        return f"resize({self.height},{self.width})"

    def output(self, shape: Shape) -> Shape:
        return self.height, self.width, feature_map(shape)[2]

    def forward(self, module: Module, x: Array, training: bool) -> Array:
        """Resizes a batch of JAX or NumPy arrays. It does not use `module`, which may be None."""
        batch, height, width, channels = x.shape
        if (height, width) == (self.height, self.width):
            return x
        down = interpolation(height, self.height).astype(x.dtype)
        across = interpolation(width, self.width).astype(x.dtype)
        x = (down @ x.reshape(batch, height, -1)).reshape(batch, self.height, width, channels)
        return (
            (x.swapaxes(2, 3).reshape(-1, width) @ across.T)
            .reshape(*x.shape[:2], channels, -1)
            .swapaxes(2, 3)
        )

    def onnx(self, graph: Graph, x: str, shape: Shape) -> str:
        x = graph.node("MatMul", interpolation(shape[0], self.height), x)
        return graph.node("MatMul", x, interpolation(shape[1], self.width).T)


@cache
def interpolation(old: int, new: int) -> np.ndarray:
    """Returns the [new, old] weights of a triangle filter, which widens by as much as the side shrinks."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    weights = (1 - abs(np.arange(old) - centres[:, None]) / max(old / new, 1)).clip(min=0)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)
