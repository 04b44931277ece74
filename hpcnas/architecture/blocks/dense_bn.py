"""`densebn(units,dropout=0)`"""

import math
from collections.abc import Sequence

from hpcnas.architecture.block import Array, Block, Graph, Module
from hpcnas.architecture.blocks.batch_norm import BatchNorm
from hpcnas.architecture.blocks.dense import Dense
from hpcnas.architecture.blocks.dropout import MAX_RATE
from hpcnas.architecture.blocks.flatten import Flatten
from hpcnas.architecture.genes import gene
from hpcnas.architecture.geometry import MAX_WIDTH, Shape


class DenseBn(Block):
    """Flattens its input, and applies a matrix product, batch norm, ReLU and dropout."""

    word = "densebn"
    frequency = 4
    in_head = True
    family = "dense"

    units: int = gene(1, MAX_WIDTH, choices="units")
    dropout: float = gene(0, MAX_RATE, default=0.0, choices="dropout")

    @property
    def dense(self) -> Dense:
        return Dense(self.units, dropout=self.dropout)

    def output(self, shape: Shape) -> Shape:
        return (self.units,)

    def params(self, shape: Shape) -> int:
        return (math.prod(shape) + 2) * self.units

    def flops(self, shape: Shape) -> int:
        return self.dense.flops(shape)

    def forward(self, module: Module, x: Array, training: bool) -> Array:
        x = module.linear(module.flatten(x), self.units)
        return module.dropout(module.batch_norm(x, training, relu=True), self.dropout, training)

    def onnx(self, graph: Graph, x: str, shape: Shape) -> str:
        x = graph.node("MatMul", Flatten().onnx(graph, x, shape), graph.weight("kernel"))
        return graph.node("Relu", BatchNorm().onnx(graph, x, self.output(shape)))

    def may_follow(self, before: Sequence[Block], shape: Shape) -> bool:
        return self.dense.may_follow(before, shape)

    def features(self) -> dict[str, float]:
        return self.dense.features() | {"densebn": 1}
