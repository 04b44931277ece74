"""`[block block ...]`, which is written as an argument of a block that holds other blocks."""

import math
from collections.abc import Iterator
from dataclasses import replace
from random import Random
from typing import Self

from hpcnas.architecture.block import Array, Block, Footprint, Graph, Module
from hpcnas.architecture.genes import ValueLists
from hpcnas.architecture.geometry import Shape


class Chain(Block):
    """Applies blocks one after the other. An empty chain passes its input on."""

    blocks: tuple[Block, ...] = ()

    def __str__(self) -> str:
        return f"[{' '.join(map(str, self.blocks))}]"

    def output(self, shape: Shape) -> Shape:
        for block in self.blocks:
            shape = block.output(shape)
        return shape

    def params(self, shape: Shape) -> int:
        return sum(block.params(entering) for block, entering in self._with_inputs(shape))

    def flops(self, shape: Shape) -> int:
        return sum(block.flops(entering) for block, entering in self._with_inputs(shape))

    def forward(self, module: Module, x: Array, training: bool) -> Array:
        for place, block in enumerate(self.blocks):
            x = module.child(block, str(place))(x, training)
        return x

    def onnx(self, graph: Graph, x: str, shape: Shape) -> str:
        for place, (block, entering) in enumerate(self._with_inputs(shape)):
            x = graph.child(block, str(place), x, entering)
        return x

    def mutate(self, choices: ValueLists, random: Random) -> Self:
        """Mutates one of the blocks."""
        blocks = list(self.blocks)
        if blocks:
            place = random.randrange(len(blocks))
            blocks[place] = blocks[place].mutate(choices, random)
        return replace(self, blocks=tuple(blocks))

    def canonical(self, choices: ValueLists) -> Self:
        return replace(self, blocks=tuple(block.canonical(choices) for block in self.blocks))

    def widened(self, factor: float) -> Self:
        return replace(self, blocks=tuple(block.widened(factor) for block in self.blocks))

    def features(self) -> dict[str, float]:
        """Averages the blocks' features."""
        found = {"length": math.log1p(len(self.blocks)) / 2}
        for block in self.blocks:
            for name, size in block.features().items():
                found[name] = found.get(name, 0) + size / len(self.blocks)
        return found

    def footprints(self, shape: Shape) -> list[Footprint]:
        return [found for block, entering in self._with_inputs(shape) for found in block.footprints(entering)]

    def walk(self) -> Iterator[Block]:
        yield self
        for block in self.blocks:
            yield from block.walk()

    def _with_inputs(self, shape: Shape) -> Iterator[tuple[Block, Shape]]:
        for block in self.blocks:
            yield block, shape
            shape = block.output(shape)
