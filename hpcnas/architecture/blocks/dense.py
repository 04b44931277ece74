"""`dense(units,act=relu,dropout=0)`"""

import math
from collections.abc import Sequence
from dataclasses import replace
from random import Random
from typing import Self

from hpcnas.architecture.activations import ActivationName, activation_features, onnx_activation
from hpcnas.architecture.block import Array, Block, Graph, Module
from hpcnas.architecture.blocks.dropout import MAX_RATE
from hpcnas.architecture.blocks.flatten import Flatten
from hpcnas.architecture.genes import ValueLists, gene, nearest
from hpcnas.architecture.geometry import MAX_WIDTH, Shape

_RESIZING = 0.5  # the share of mutations that change the width
_MOST_IN_HEAD = 2


class Dense(Block):
    """Flattens its input, and applies a matrix product, a bias, an activation and dropout."""

    word = "dense"
    frequency = 6
    in_head = True
    family = "dense"

    units: int = gene(1, MAX_WIDTH, choices="units")
    act: ActivationName = "relu"
    dropout: float = gene(0, MAX_RATE, default=0.0, choices="dropout")

    def output(self, shape: Shape) -> Shape:
        return (self.units,)

    def params(self, shape: Shape) -> int:
        return (math.prod(shape) + 1) * self.units

    def flops(self, shape: Shape) -> int:
        return 2 * math.prod(shape) * self.units

    def forward(self, module: Module, x: Array, training: bool) -> Array:
        x = module.linear(module.flatten(x), self.units)
        return module.dropout(module.bias_and_activate(x, self.act), self.dropout, training)

    def onnx(self, graph: Graph, x: str, shape: Shape) -> str:
        x = graph.node("MatMul", Flatten().onnx(graph, x, shape), graph.weight("kernel"))
        return onnx_activation(graph, x, self.output(shape), self.act)

    def mutate(self, choices: ValueLists, random: Random) -> Self:
        """Makes the block one step wider or narrower, or draws its dropout again."""
        if random.random() < _RESIZING:
            return replace(self, units=nearest(choices["units"], self.units, random.choice((-1, 1))))
        return replace(self, dropout=random.choice(choices["dropout"]))

    def may_follow(self, before: Sequence[Block], shape: Shape) -> bool:
        return sum(layer.in_head for layer in before) < _MOST_IN_HEAD

    def features(self) -> dict[str, float]:
        genes = {"dense units": math.log2(self.units) / 7, "dropout rate": self.dropout}
        return {"dense": 1, **genes, **activation_features(self.act)}
