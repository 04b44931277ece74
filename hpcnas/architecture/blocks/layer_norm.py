"""`layernorm(over=channels)`"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from hpcnas.architecture.block import Array, Block, Graph, Module
from hpcnas.architecture.blocks.batch_norm import EPSILON
from hpcnas.architecture.genes import gene
from hpcnas.architecture.geometry import Shape, feature_map

_LEAST_VALUES = 4  # that the default space normalises over, since fewer would keep little but their signs


class LayerNorm(Block):
    """Standardises each pixel over its channels or, as instance norm does, each channel over its pixels.

    It has no weights: the layer that follows it can scale and shift.
    """

    word = "layernorm"
    frequency = 0.5

    over: Literal["channels", "pixels"] = gene(default="channels", choices=("channels", "pixels"))

    def output(self, shape: Shape) -> Shape:
        return feature_map(shape)

    def forward(self, module: Module, x: Array, training: bool) -> Array:
        axes, wide = (3,) if self.over == "channels" else (1, 2), x.astype("float32")
        centred = wide - wide.mean(axes, keepdims=True)
        return centred * ((centred * centred).mean(axes, keepdims=True) + EPSILON) ** -0.5

    def onnx(self, graph: Graph, x: str, shape: Shape) -> str:
        axes = [1] if self.over == "channels" else [2, 3]
        centred = graph.node("Sub", x, graph.node("ReduceMean", x, axes=axes))
        variance = graph.node("ReduceMean", graph.node("Mul", centred, centred), axes=axes)
        return graph.node("Div", centred, graph.node("Sqrt", graph.node("Add", variance, np.array(EPSILON))))

    def may_follow(self, before: Sequence[Block], shape: Shape) -> bool:
        return (
            len(shape) == 3
            and (shape[2] if self.over == "channels" else shape[0] * shape[1]) >= _LEAST_VALUES
        )

    def features(self) -> dict[str, float]:
        return {f"norm over {self.over}": 1}
