"""`shared([blocks],over=channels,merge=sum)`"""

import math
from collections.abc import Sequence
from dataclasses import replace
from random import Random
from typing import Literal, Self, get_args

import numpy as np

from hpcnas.architecture.block import Array, Block, Footprint, Graph, Module
from hpcnas.architecture.blocks.chain import Chain
from hpcnas.architecture.blocks.conv_bn import ConvBn
from hpcnas.architecture.genes import ValueLists, gene
from hpcnas.architecture.geometry import Shape, feature_map
from hpcnas.errors import InputError

Parts = Literal["channels", "rows", "columns", "quarters"]
Merge = Literal["sum", "concat"]

_GRIDS = {"rows": (2, 1), "columns": (1, 2), "quarters": (2, 2)}
_MOST_PARTS = 16  # in the default space, since each part costs a pass through the body
_LEAST_SIDE = 4  # of a part, in the default space
_OWN_MUTATIONS = 0.15  # the share of mutations that redraw `over` and `merge`; the others change the body


class Shared(Block):
    """Applies one sub-network, with the same weights, to each part of its input, and merges the results.

    The parts are the single channels, the upper and lower halves, the left and right ones, or the quarters.
    """

    word = "shared"
    frequency = 1
    family = "composite"

    body: Chain = gene(default=Chain((ConvBn(8),)))
    over: Parts = gene(default="channels", choices=get_args(Parts))
    merge: Merge = gene(default="sum", choices=get_args(Merge))

    def grid(self, shape: Shape) -> tuple[int, int, int]:
        """Returns into how many parts the height, the width and the channels are cut."""
        return (1, 1, shape[-1]) if self.over == "channels" else (*_GRIDS[self.over], 1)

    def part(self, shape: Shape) -> Shape:
        """Returns the shape that the body sees. The last row or column of an odd side is left out."""
        part = tuple(side // cuts for side, cuts in zip(feature_map(shape), self.grid(shape), strict=True))
        if not all(part):
            raise InputError(f"a {shape[0]}x{shape[1]} map cannot be cut into {self.over}")
        return part

    def output(self, shape: Shape) -> Shape:
        *sides, features = self.body.output(self.part(shape))
        return *sides, features * (math.prod(self.grid(shape)) if self.merge == "concat" else 1)

    def params(self, shape: Shape) -> int:
        return self.body.params(self.part(shape))

    def flops(self, shape: Shape) -> int:
        return math.prod(self.grid(shape)) * self.body.flops(self.part(shape))

    def forward(self, module: Module, x: Array, training: bool) -> Array:
        batch, shape = len(x), x.shape[1:]
        (rows, columns, groups), (height, width, channels) = self.grid(shape), self.part(shape)
        x = x[:, : rows * height, : columns * width]
        x = x.reshape(batch, rows, height, columns, width, groups, channels).transpose(1, 3, 5, 0, 2, 4, 6)
        # The parts join the batch, so the body runs once, and its batch norms see them all.
        y = module.child(self.body, "body")(x.reshape(-1, height, width, channels), training)
        y = y.reshape(-1, batch, *y.shape[1:])
        if self.merge == "sum":
            return y.sum(0)
        return y.transpose(*range(1, y.ndim - 1), 0, y.ndim - 1).reshape(batch, *self.output(shape))

    def onnx(self, graph: Graph, x: str, shape: Shape) -> str:
        def numbers(*values: int) -> np.ndarray:
            return np.array(values, np.int64)

        (rows, columns, groups), (height, width, channels) = self.grid(shape), self.part(shape)
        x = graph.node("Slice", x, numbers(0, 0), numbers(rows * height, columns * width), numbers(2, 3))
        x = graph.node("Reshape", x, numbers(-1, groups, channels, rows, height, columns, width))
        x = graph.node("Transpose", x, perm=[0, 3, 5, 1, 2, 4, 6])
        x = graph.node("Reshape", x, numbers(-1, channels, height, width))
        y = graph.child(self.body, "body", x, self.part(shape))
        *sides, features = self.output(shape)
        if self.merge == "concat":
            return graph.node("Reshape", y, numbers(-1, features, *sides))
        y = graph.node("Reshape", y, numbers(-1, rows * columns * groups, features, *sides))
        return graph.node("ReduceSum", y, numbers(1), keepdims=0)

    @classmethod
    def variants(cls, choices: ValueLists) -> list[Self]:
        return [replace(form, body=_smallest_body(choices)) for form in super().variants(choices)]

    @classmethod
    def draw(cls, choices: ValueLists, random: Random) -> Self:
        return replace(super().draw(choices, random), body=_smallest_body(choices))

    def mutate(self, choices: ValueLists, random: Random) -> Self:
        """Mutates a block of the body or, less often, draws `over` and `merge` again."""
        if random.random() < _OWN_MUTATIONS:
            return replace(super().draw(choices, random), body=self.body)
        return replace(self, body=self.body.mutate(choices, random))

    def may_follow(self, before: Sequence[Block], shape: Shape) -> bool:
        if len(shape) != 3 or not 1 < math.prod(grid := self.grid(shape)) <= _MOST_PARTS:
            return False
        return all(
            cuts == 1 or side >= cuts * _LEAST_SIDE for side, cuts in zip(shape[:2], grid, strict=False)
        )

    def features(self) -> dict[str, float]:
        return {"shared": 1, f"shared over {self.over}": 2, "shared concat": 0.5 * (self.merge == "concat")}

    def footprints(self, shape: Shape) -> list[Footprint]:
        return self.body.footprints(self.part(shape))


def _smallest_body(choices: ValueLists) -> Chain:
    return Chain((ConvBn(min(choices["filters"]), min(choices["k"]), pool=2),))
