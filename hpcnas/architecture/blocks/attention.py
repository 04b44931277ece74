"""`attention(heads=2)`"""

from collections.abc import Sequence

import numpy as np

from hpcnas.architecture.block import Array, Block, Graph, Module
from hpcnas.architecture.blocks.chain import Chain
from hpcnas.architecture.blocks.conv import Conv
from hpcnas.architecture.blocks.layer_norm import LayerNorm
from hpcnas.architecture.blocks.skip import SkipConnection
from hpcnas.architecture.genes import gene
from hpcnas.architecture.geometry import Shape
from hpcnas.errors import InputError

_MOST_PIXELS = 256  # in the default space, since the cost grows with their square


class Attention(SkipConnection):
    """Adds multi-head self-attention among the pixels to its input (Vaswani et al., 2017)."""

    word = "attention"
    frequency = 1

    heads: int = gene(1, 64, default=2, choices=(1, 2, 4))

    def branch(self, shape: Shape) -> Chain:
        if shape[-1] % self.heads:
            raise InputError(f"{shape[-1]} channels cannot be shared among {self.heads} heads")
        before, after = (Conv(count * shape[-1], 1, act="linear") for count in (3, 1))
        return Chain((LayerNorm(), before, DotProducts(self.heads), after))

    def may_follow(self, before: Sequence[Block], shape: Shape) -> bool:
        return bool(before) and len(shape) == 3 and 1 < shape[0] * shape[1] <= _MOST_PIXELS

    def features(self) -> dict[str, float]:
        return {"attention": 0.9 + self.heads / 20}


class DotProducts(Block):
    """Turns a map whose channels are queries, keys and values into softmax(Q K' / sqrt(d)) V, by head."""

    heads: int = gene(1, 64)

    def output(self, shape: Shape) -> Shape:
        return *shape[:2], shape[2] // 3

    def flops(self, shape: Shape) -> int:
        return 4 * (shape[0] * shape[1]) ** 2 * (shape[2] // 3)

    def forward(self, module: Module, x: Array, training: bool) -> Array:
        from jax.nn import softmax

        depth = x.shape[-1] // 3 // self.heads
        queries, keys, values = x.reshape(len(x), -1, 3, self.heads, depth).transpose(2, 0, 3, 1, 4)
        shares = softmax((queries @ keys.mT).astype("float32") * depth**-0.5).astype(x.dtype)
        return (shares @ values).swapaxes(1, 2).reshape(*x.shape[:3], -1)

    def onnx(self, graph: Graph, x: str, shape: Shape) -> str:
        height, width, channels = self.output(shape)
        depth = channels // self.heads
        x = graph.node("Reshape", x, np.array([-1, 3, self.heads, depth, height * width], np.int64))
        queries, keys, values = (graph.node("Gather", x, np.array(part), axis=1) for part in range(3))
        scores = graph.node("MatMul", graph.node("Transpose", keys, perm=[0, 1, 3, 2]), queries)
        shares = graph.node("Softmax", graph.node("Mul", scores, np.array(depth**-0.5)), axis=2)
        y = graph.node("MatMul", values, shares)
        return graph.node("Reshape", y, np.array([-1, channels, height, width], np.int64))
