"""The ONNX graph that blocks add their nodes to. Its feature maps are [batch, channels, height, width]."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from hpcnas.architecture import Shape
from hpcnas.architecture.blocks import Block
from hpcnas.architecture.geometry import Padding, Size, windows
from hpcnas.errors import InputError

OPSET = 17  # of 2022, so that older runtimes read the file too


@dataclass(frozen=True)
class OnnxGraph:
    """The graph as one block sees it: all blocks share the nodes, and each has its own weights."""

    weights: Mapping[str, np.ndarray]  # of the network, by their saved names
    layer: Block | None = None  # the outermost block around this one, which names the weights
    path: tuple[str, ...] = ()  # in the Flax module
    nodes: list[NodeProto] = field(default_factory=list)
    constants: list[TensorProto] = field(default_factory=list)

    def node(self, kind: str, *inputs: str | np.ndarray, output: str = "", **attributes: Any) -> str:
        """Adds an ONNX operator, and returns its result's name. An input is such a name, or a constant."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = output or f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], output, **attributes))
        return output

    def weight(self, name: str) -> np.ndarray:
        """Returns a weight or statistic of the block, such as "kernel" or a Flax layer's "gate.kernel"."""
        assert self.layer
        place, *path = self.path
        if (saved := self.layer.saved_name(place, (*path, *name.split(".")))) not in self.weights:
            own = [known for known in self.weights if re.match(rf"{place}\D", known)]
            raise InputError(f"the ONNX form of layer {place} asks for {name}, but has {', '.join(own)}")
        return self.weights[saved]

    def kernel(self, name: str = "kernel") -> np.ndarray:
        """Returns a convolution's kernel in ONNX's order: filters, channels, height, width."""
        return self.weight(name).transpose(3, 2, 0, 1)

    def child(self, block: Block, name: str, x: str, shape: Shape) -> str:
        """Adds the nodes of the block that the Flax module has as its child `name`."""
        return block.onnx(replace(self, layer=self.layer or block, path=(*self.path, name)), x, shape)

    def window(self, shape: Shape, size: Size, stride: int, pad: Padding) -> dict[str, list[int]]:
        """Returns the attributes of a convolution or a pool that pads as Flax does."""
        both = windows(shape, size, stride, pad)
        pads = [window.padding[end] for end in (0, 1) for window in both]
        return {"kernel_shape": [window.size for window in both], "strides": [stride] * 2, "pads": pads}

    def _constant(self, array: np.ndarray) -> str:
        array = np.asarray(array)
        array = array.astype(np.float32) if array.dtype == np.float64 else array  # as Python's floats are
        self.constants.append(numpy_helper.from_array(array, f"weight_{len(self.constants)}"))
        return self.constants[-1].name
