"""`dropout(p)`"""

from collections.abc import Sequence
from random import Random
from typing import Self

from hpcnas.architecture.block import Array, Block, Graph, Module
from hpcnas.architecture.genes import ValueLists, gene
from hpcnas.architecture.geometry import Shape

MAX_RATE = 0.99


class Dropout(Block):
    """Zeroes each value with the chance `p` in training, and scales the others up to keep the mean."""

    word = "dropout"
    frequency = 1

    p: float = gene(0, MAX_RATE, choices="dropout")

    def forward(self, module: Module, x: Array, training: bool) -> Array:
        return module.dropout(x, self.p, training)

    def onnx(self, graph: Graph, x: str, shape: Shape) -> str:
        return x

    @classmethod
    def draw(cls, choices: ValueLists, random: Random) -> Self:
        return cls(random.choice([rate for rate in choices["dropout"] if rate] or [0.0]))

    @property
    def is_identity(self) -> bool:
        return not self.p

    def may_follow(self, before: Sequence[Block], shape: Shape) -> bool:
        """Rules out dropout as the first layer, after dropout, or after a head layer, which has its own."""
        return bool(before) and not (isinstance(before[-1], Dropout) or before[-1].in_head)

    def features(self) -> dict[str, float]:
        return {"dropout": 1, "dropout rate": self.p}
