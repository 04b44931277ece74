"""The start of an ONNX graph, which takes pixels and scales them as training did."""

from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from hpcnas.data.preprocessing import Preprocessing
from hpcnas.data.scaling import FARTHEST, is_linear
from hpcnas.data.values import MISSING_FROM
from hpcnas.runs.model_card import ModelCard

SCALED = "scaled"  # the name of the float32 [batch, height, width, channels] value that the nodes produce


class OnnxInput(NamedTuple):
    images: ValueInfoProto
    nodes: list[NodeProto]
    constants: list[TensorProto]
    usage: str  # for the file's description


def onnx_input(card: ModelCard) -> OnnxInput:
    """Builds the graph's input `images` and the nodes that lead from it to SCALED."""
    preprocessing, packed = card.preprocessing, card.scaling.constants()
    input_type = helper.np_dtype_to_tensor_dtype(np.dtype(preprocessing.dtype))
    # A large offset is subtracted in the input's own precision.
    exact = np.dtype(np.float64 if preprocessing.dtype == "float64" else np.float32)
    constants = {"mean": np.array(card.scaling.mean, exact), "inverse_std": packed[1]}
    nodes = [
        _node("pixels", "Cast", "images", to=helper.np_dtype_to_tensor_dtype(exact)),
        _node("difference", "Sub", "pixels", "mean"),
        _node("centred", "Cast", "difference", to=TensorProto.FLOAT),
    ]
    if is_linear(packed):
        nodes.append(_node(SCALED, "Mul", "centred", "inverse_std"))
    else:
        lower, upper, lower_softness, upper_softness = packed[3:]
        numbers = {"zero": 0, "one": 1, "lowest": -FARTHEST, "highest": FARTHEST}
        constants |= {name: np.array(number, np.float32) for name, number in numbers.items()}
        constants |= {"lower": lower, "upper": upper, "missing_from": np.array(MISSING_FROM, exact)}
        constants |= {"lower_softness": -lower_softness, "upper_softness": upper_softness}
        nodes += _compressing_nodes()
    return OnnxInput(
        helper.make_tensor_value_info("images", input_type, ["batch", *preprocessing.shape]),
        nodes,
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
        _usage(preprocessing),
    )


def _compressing_nodes() -> list[NodeProto]:
    """Computes from `centred` what `scaling.scale` does for a scale with tails."""
    return [
        _node("magnitude", "Abs", "pixels"),
        _node("is_known", "LessOrEqual", "magnitude", "missing_from"),  # false for NaN too
        _node("known", "Where", "is_known", "centred", "zero"),
        _node("unbounded", "Mul", "known", "inverse_std"),
        _node("standard", "Clip", "unbounded", "lowest", "highest"),
        _node("above_lower", "Max", "standard", "lower"),
        _node("linear_part", "Min", "above_lower", "upper"),
        _node("is_low", "Less", "standard", "lower"),
        _node("softness", "Where", "is_low", "lower_softness", "upper_softness"),
        _node("excess", "Sub", "standard", "linear_part"),
        _node("relative_excess", "Div", "excess", "softness"),
        _node("one_plus_excess", "Add", "relative_excess", "one"),
        _node("logarithm", "Log", "one_plus_excess"),
        _node("tail", "Mul", "softness", "logarithm"),
        _node(SCALED, "Add", "linear_part", "tail"),
    ]


def _node(output: str, kind: str, *inputs: str, **attributes: Any) -> NodeProto:
    return helper.make_node(kind, inputs, [output], **attributes)


def _usage(preprocessing: Preprocessing) -> str:
    deep = preprocessing.dtype != "uint8"
    values = f"raw values like the training images' ({preprocessing.training_range}), with NaN for no data"
    padding = f"Resize other sizes bilinearly in proportion, and centre them on {'NaN' if deep else 0}."
    return (
        f"Input `images`: {preprocessing.dtype} [batch, {', '.join(map(str, preprocessing.shape))}] "
        f"(height, width, channels), {values if deep else 'from 0 to 255'}. Scaling is built in. "
        f"{padding if preprocessing.pad else 'Stretch other sizes bilinearly.'}"
    )
