"""`se(reduction=4)`"""

from collections.abc import Sequence

import numpy as np

from hpcnas.architecture.block import Array, Block, Graph, Module
from hpcnas.architecture.blocks.chain import Chain
from hpcnas.architecture.blocks.dense import Dense
from hpcnas.architecture.blocks.global_avg_pool import GlobalAvgPool
from hpcnas.architecture.genes import gene
from hpcnas.architecture.geometry import Shape, feature_map


class SqueezeExcite(Block):
    """Scales each channel by a gate that it computes from all channels' means (Hu et al., 2018)."""

    word = "se"
    frequency = 1
    family = "composite"

    reduction: int = gene(1, 64, default=4)

    def gate(self, shape: Shape) -> Chain:
        squeezed = Dense(max(shape[-1] // self.reduction, 1), act="leaky_relu")
        return Chain((GlobalAvgPool(), squeezed, Dense(shape[-1], act="sigmoid")))

    def output(self, shape: Shape) -> Shape:
        return feature_map(shape)

    def params(self, shape: Shape) -> int:
        return self.gate(shape).params(shape)

    def flops(self, shape: Shape) -> int:
        return self.gate(shape).flops(shape)

    def forward(self, module: Module, x: Array, training: bool) -> Array:
        return x * module.child(self.gate(x.shape[1:]), "gate")(x, training)[:, None, None]

    def onnx(self, graph: Graph, x: str, shape: Shape) -> str:
        gate = graph.child(self.gate(shape), "gate", x, shape)
        return graph.node("Mul", x, graph.node("Unsqueeze", gate, np.array([2, 3], np.int64)))

    def may_follow(self, before: Sequence[Block], shape: Shape) -> bool:
        return bool(before) and before[-1] != self

    def features(self) -> dict[str, float]:
        return {"se": 1}
