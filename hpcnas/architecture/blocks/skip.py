"""The base class of blocks that add a correction to their input."""

from collections.abc import Sequence

from hpcnas.architecture.block import Array, Block, Footprint, Graph, Module
from hpcnas.architecture.blocks.chain import Chain
from hpcnas.architecture.geometry import Shape, feature_map


class SkipConnection(Block):
    """Adds to a feature map what the subclass's `branch` makes of it."""

    family = "composite"

    def branch(self, shape: Shape) -> Chain:
        """Returns the blocks whose output, of this same shape, is added."""
        raise NotImplementedError

    def output(self, shape: Shape) -> Shape:
        return self.branch(feature_map(shape)).output(shape)

    def params(self, shape: Shape) -> int:
        return self.branch(shape).params(shape)

    def flops(self, shape: Shape) -> int:
        return self.branch(shape).flops(shape)

    def forward(self, module: Module, x: Array, training: bool) -> Array:
        return x + module.child(self.branch(x.shape[1:]), "branch")(x, training)

    def onnx(self, graph: Graph, x: str, shape: Shape) -> str:
        return graph.node("Add", x, graph.child(self.branch(shape), "branch", x, shape))

    def may_follow(self, before: Sequence[Block], shape: Shape) -> bool:
        return bool(before)

    def footprints(self, shape: Shape) -> list[Footprint]:
        return self.branch(shape).footprints(shape)
