"""The start of an ONNX graph, which takes pixels and scales them as training did."""

from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from hpcnas.data import specks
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
        lower, upper, lower_softness, upper_softness, dead_below, hot_above = packed[3:]
        numbers = {"zero": 0, "one": 1, "lowest": -FARTHEST, "highest": FARTHEST}
        numbers |= {"one_ninth": 1 / 9, "speck_share": (specks.LARGEST + 0.5) / 9}
        constants |= {name: np.array(number, np.float32) for name, number in numbers.items()}
        constants |= {"lower": lower, "upper": upper, "missing_from": np.array(MISSING_FROM, exact)}
        constants |= {"lower_softness": -lower_softness, "upper_softness": upper_softness}
        constants |= {"dead_below": dead_below, "hot_above": hot_above}
        nodes += _compressing_nodes() + _filling_nodes()
    return OnnxInput(
        helper.make_tensor_value_info("images", input_type, ["batch", *preprocessing.shape]),
        nodes,
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
        _usage(preprocessing),
    )


def _compressing_nodes() -> list[NodeProto]:
    """Computes from `centred` the compressed tails, as `scaling.scale` does."""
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
        _node("compressed", "Add", "linear_part", "tail"),
    ]


def _filling_nodes() -> list[NodeProto]:
    """Fills in missing pixels and defects from their neighbours, as `scaling.scale` does."""
    return [
        _node("is_dead", "Less", "standard", "dead_below"),
        _node("is_hot", "Greater", "standard", "hot_above"),
        _node("is_outlier", "Or", "is_dead", "is_hot"),
        _node("outliers", "Cast", "is_outlier", to=TensorProto.FLOAT),
        *_neighbourhood_mean("outlier_share", "outliers"),
        _node("is_alone", "Less", "outlier_share", "speck_share"),
        _node("is_defect", "And", "is_outlier", "is_alone"),
        _node("is_no_defect", "Not", "is_defect"),
        _node("is_kept", "And", "is_known", "is_no_defect"),
        _node("kept", "Cast", "is_kept", to=TensorProto.FLOAT),
        _node("kept_values", "Mul", "linear_part", "kept"),
        *_neighbourhood_mean("kept_mean", "kept_values"),
        *_neighbourhood_mean("kept_share", "kept"),
        _node("divisor", "Max", "kept_share", "one_ninth"),
        _node("around", "Div", "kept_mean", "divisor"),
        _node(SCALED, "Where", "is_kept", "compressed", "around"),
    ]


def _neighbourhood_mean(output: str, images: str) -> list[NodeProto]:
    """Averages 3x3 pixels, counting those beyond the edge as 0. ONNX pools with the channels first."""
    return [
        _node(f"{output}_planes", "Transpose", images, perm=[0, 3, 1, 2]),
        _node(
            f"{output}_pooled",
            "AveragePool",
            f"{output}_planes",
            kernel_shape=[3, 3],
            pads=[1] * 4,
            count_include_pad=1,
        ),
        _node(output, "Transpose", f"{output}_pooled", perm=[0, 2, 3, 1]),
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
