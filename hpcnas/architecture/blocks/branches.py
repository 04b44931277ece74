"""`branches([blocks],[blocks])`"""

from random import Random
from typing import Self

from hpcnas.architecture.block import Array, Block, Footprint, Graph, Module
from hpcnas.architecture.blocks.chain import Chain
from hpcnas.architecture.blocks.conv_1d import Conv1d
from hpcnas.architecture.blocks.conv_bn import ConvBn
from hpcnas.architecture.genes import ValueLists, gene
from hpcnas.architecture.geometry import SIDES, Shape
from hpcnas.errors import InputError


class Branches(Block):
    """Applies two chains of blocks to the same input, and joins their outputs' channels."""

    word = "branches"
    frequency = 1
    family = "composite"

    left: Chain = gene(default=Chain((ConvBn(8, 1),)))
    right: Chain = gene(default=Chain((ConvBn(8),)))

    def __str__(self) -> str:
        return f"branches({self.left},{self.right})"

    def output(self, shape: Shape) -> Shape:
        left, right = self.left.output(shape), self.right.output(shape)
        if left[:-1] != right[:-1]:
            raise InputError(f"its branches give {left} and {right}, which must differ only in channels")
        return *left[:-1], left[-1] + right[-1]

    def params(self, shape: Shape) -> int:
        return self.left.params(shape) + self.right.params(shape)

    def flops(self, shape: Shape) -> int:
        return self.left.flops(shape) + self.right.flops(shape)

    def forward(self, module: Module, x: Array, training: bool) -> Array:
        outputs = [module.child(chain, name)(x, training) for name, chain in vars(self).items()]
        return x.__array_namespace__().concat(outputs, axis=-1)

    def onnx(self, graph: Graph, x: str, shape: Shape) -> str:
        return graph.node(
            "Concat", *(graph.child(chain, name, x, shape) for name, chain in vars(self).items()), axis=1
        )

    @classmethod
    def variants(cls, choices: ValueLists) -> list[Self]:
        return [cls.draw(choices, Random(0))]

    @classmethod
    def draw(cls, choices: ValueLists, random: Random) -> Self:
        """Draws a plain and a dilated convolution, or a vertical and a horizontal one, as the branches."""
        width, k = random.choice(choices["filters"][: len(choices["filters"]) // 2 + 1]), min(choices["k"])
        near_and_far = ConvBn(width, k), ConvBn(width, k, dilation=2)
        pair = random.choice([near_and_far, [Conv1d(width, max(choices["k"]), side) for side in SIDES]])
        return cls(*(Chain((block,)) for block in pair))

    def features(self) -> dict[str, float]:
        return {"branches": 1}

    def footprints(self, shape: Shape) -> list[Footprint]:
        return self.right.footprints(shape)
