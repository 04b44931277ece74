"""The chain of operations that Flax computes, as an ONNX graph that also scales the pixels."""

import json
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from hpcnas import __version__
from hpcnas.errors import InputError
from hpcnas.model.onnx_input import SCALED, onnx_input
from hpcnas.training import operations as ops
from hpcnas.training.kernels.normalisation import EPSILON
from hpcnas.training.kernels.windows import Window
from hpcnas.training.lowering import Link, lower

if TYPE_CHECKING:
    from hpcnas.model.model import Model

_OPSET = 17  # of 2022, so that older runtimes read the file too
_MOST_BYTES = 2_000_000_000  # a protocol buffer holds 2 GiB

_ACTIVATIONS: dict[str, tuple[str, dict[str, float]]] = {
    "relu": ("Relu", {}),
    "leaky_relu": ("LeakyRelu", {"alpha": 0.1}),
    "tanh": ("Tanh", {}),
    "sigmoid": ("Sigmoid", {}),
    "hard_sigmoid": ("HardSigmoid", {"alpha": 0.2, "beta": 0.5}),
    "linear": ("Identity", {}),
}


class _Graph:
    """Grows by one node at a time, each fed by the one before. ONNX's maps are [N, C, H, W]."""

    def __init__(self, sides: tuple[int, ...]) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.last = SCALED
        self.sides = sides  # the height and width of the last value; none once it is flat

    def add(self, kind: str, *inputs: str | np.ndarray, output: str = "", **attributes: Any) -> None:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = output or f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, [self.last, *names], [output], output, **attributes))
        self.last = output

    def slide(self, kind: str, operation: ops.Convolve | ops.Pool, *inputs: np.ndarray) -> None:
        size, stride = operation.size, operation.stride
        windows = [Window(side, size, stride, operation.pad) for side in self.sides]
        pads = [window.padding[end] for end in (0, 1) for window in windows]
        self.add(kind, *inputs, kernel_shape=[size] * 2, strides=[stride] * 2, pads=pads)
        self.sides = tuple(window.outputs for window in windows)

    def flatten(self) -> None:
        self.add("Flatten")
        self.sides = ()

    def _constant(self, array: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(array, f"weight_{len(self.constants)}"))
        return self.constants[-1].name


def to_onnx(model: "Model") -> ModelProto:
    if sum(weight.nbytes for weight in model.weights.values()) > _MOST_BYTES:
        raise InputError("the weights are larger than the 2 GB that an ONNX file can hold")
    graph = _Graph(model.task.shape[:2])
    graph.add("Transpose", perm=[0, 3, 1, 2])
    skipped = graph.last
    for link in lower(model.architecture, model.task):
        if link.skip == "opens":
            skipped = graph.last
        _translate(link, model.weights, graph)
        if link.skip == "closes":
            graph.add("Add", skipped)
    graph.add("Identity", output="logits")
    graph.add("Softmax", output="probabilities")
    return _package(graph, model)


def _translate(link: Link, weights: dict[str, np.ndarray], graph: _Graph) -> None:
    def weight(name: str) -> np.ndarray:
        return weights[f"{link.owner}.{name}"]

    match operation := link.operation:
        case ops.Convolve():
            graph.slide("Conv", operation, weight("kernel").transpose(3, 2, 0, 1))
        case ops.Project():
            graph.add("MatMul", weight("kernel"))
        case ops.Activate():
            graph.add("Add", weight("bias").reshape(-1, *(1 for _ in graph.sides)))
            kind, attributes = _ACTIVATIONS[operation.act]
            graph.add(kind, output="", **attributes)
        case ops.Normalise():
            graph.add("BatchNormalization", *map(weight, ("scale", "bias", "mean", "var")), epsilon=EPSILON)
            if operation.relu:
                graph.add("Relu")
        case ops.Pool():
            graph.slide("AveragePool" if operation.average else "MaxPool", operation)
        case ops.Average():
            graph.add("GlobalAveragePool")
            graph.flatten()
        case ops.Flatten():
            graph.add("Transpose", perm=[0, 2, 3, 1])
            graph.flatten()
        case ops.Drop():
            pass
        case _:
            raise NotImplementedError(f"{type(operation).__name__} has no ONNX form")


def _package(graph: _Graph, model: "Model") -> ModelProto:
    start = onnx_input(model.card)
    outputs = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", model.task.classes])
        for name in ("probabilities", "logits")
    ]
    packaged = helper.make_model_gen_version(
        helper.make_graph(
            start.nodes + graph.nodes, "hpcnas", [start.images], outputs, start.constants + graph.constants
        ),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        producer_name="hpcnas",
        producer_version=__version__,
        doc_string=f"{start.usage} Output `probabilities`: in the order of the metadata's `class_names`.",
    )
    helper.set_model_props(
        packaged, {name: json.dumps(value) for name, value in model.card.to_json().items()}
    )
    return packaged
