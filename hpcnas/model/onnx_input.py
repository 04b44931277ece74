"""The start of an ONNX graph, which takes pixels and scales them as training did."""

from typing import NamedTuple

from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from hpcnas.runs.model_card import ModelCard

SCALED = "scaled"  # the name of the float32 [batch, height, width, channels] value that the nodes produce


class OnnxInput(NamedTuple):
    images: ValueInfoProto
    nodes: list[NodeProto]
    constants: list[TensorProto]
    usage: str  # for the file's description


def onnx_input(card: ModelCard) -> OnnxInput:
    """Builds the graph's input `images` and the nodes that lead from it to SCALED."""
    mean, inverse_std = card.scaling.constants()
    shape = card.preprocessing.shape
    return OnnxInput(
        helper.make_tensor_value_info("images", TensorProto.UINT8, ["batch", *shape]),
        [
            helper.make_node("Cast", ["images"], ["pixels"], to=TensorProto.FLOAT),
            helper.make_node("Sub", ["pixels", "mean"], ["centred"]),
            helper.make_node("Mul", ["centred", "inverse_std"], [SCALED]),
        ],
        [numpy_helper.from_array(mean, "mean"), numpy_helper.from_array(inverse_std, "inverse_std")],
        "Input `images`: uint8 [batch, {}, {}, {}] (height, width, channels), from 0 to 255. "
        "Scaling is built in. Stretch other sizes bilinearly.".format(*shape),
    )
