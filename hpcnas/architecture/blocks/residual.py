"""`res(k=3)`"""

from collections.abc import Sequence

from hpcnas.architecture.block import Array, Block, Footprint, Graph, Module
from hpcnas.architecture.blocks.conv_bn import ConvBn
from hpcnas.architecture.genes import ValueLists, gene
from hpcnas.architecture.geometry import MAX_WINDOW, Shape, feature_map


class Residual(Block):
    """Adds to its input the output of two `convbn` blocks of the same width."""

    word = "res"
    frequency = 2
    family = "composite"

    k: int = gene(1, MAX_WINDOW, default=3, choices="k", always_written=True)

    def half(self, shape: Shape) -> ConvBn:
        return ConvBn(shape[-1], self.k)

    def output(self, shape: Shape) -> Shape:
        return feature_map(shape)

    def params(self, shape: Shape) -> int:
        return 2 * self.half(shape).params(shape)

    def flops(self, shape: Shape) -> int:
        return 2 * self.half(shape).flops(shape)

    def forward(self, module: Module, x: Array, training: bool) -> Array:
        first, second = (module.child(self.half(x.shape), name) for name in "ab")
        return x + second(first(x, training), training)

    def onnx(self, graph: Graph, x: str, shape: Shape) -> str:
        middle = graph.child(self.half(shape), "a", x, shape)
        return graph.node("Add", x, graph.child(self.half(shape), "b", middle, shape))

    def saved_name(self, layer: str, path: Sequence[str]) -> str:
        """Names the weights of the two `convbn` blocks, so that those of layer 3 begin with 3a and 3b."""
        return layer + ".".join(path)

    @classmethod
    def options(cls, choices: ValueLists) -> dict[str, Sequence]:
        return {"k": (min(choices["k"]),)}

    def may_follow(self, before: Sequence[Block], shape: Shape) -> bool:
        return bool(before)

    def features(self) -> dict[str, float]:
        return {"res": 1}

    def footprints(self, shape: Shape) -> list[Footprint]:
        return 2 * self.half(shape).footprints(shape)
