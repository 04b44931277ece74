"""Writes a saved model as an ONNX file, which also scales the pixels."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import ModelProto, TensorProto, helper

from hpcnas import __version__
from hpcnas.architecture import Task, parse
from hpcnas.atomic import write_atomically
from hpcnas.errors import InputError
from hpcnas.model.onnx_graph import OPSET, OnnxGraph
from hpcnas.model.onnx_input import SCALED, onnx_input
from hpcnas.runs.model_card import ModelCard, with_prefix

_MOST_BYTES = 2_000_000_000  # a protocol buffer holds 2 GiB
_PRODUCER = "hpcnas"
_HEADER_BYTES = 16  # only the version of the format comes before the producer's name


def write_onnx(path: Path, card: ModelCard, weights: dict[str, np.ndarray]) -> None:
    """Writes the file that the user named. It may replace an earlier export, but no other file."""
    if path.is_dir() or path.suffix.lower() != ".onnx":  # a slip must not overwrite the weights
        raise InputError(f"cannot export to {path}: give a file name that ends in .onnx")
    try:
        if path.exists() and not _may_replace(path):
            raise InputError(f"{path} would be overwritten, and hpcnas did not write it: choose another name")
        write_atomically(path, onnx_model(card, weights).SerializeToString())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _may_replace(path: Path) -> bool:
    """Says whether a file is empty, or begins as an ONNX file whose producer is hpcnas does."""
    with path.open("rb") as file:
        start = file.read(_HEADER_BYTES)
    return not start or ModelProto(producer_name=_PRODUCER).SerializeToString() in start


def onnx_model(card: ModelCard, weights: dict[str, np.ndarray]) -> ModelProto:
    """Lets each block add its nodes, between the scaling of the pixels and the softmax. It needs no JAX."""
    if sum(weight.nbytes for weight in weights.values()) > _MOST_BYTES:
        raise InputError("the weights are larger than the 2 GB that an ONNX file can hold")
    graph = OnnxGraph(weights)
    x = graph.node("Transpose", SCALED, perm=[0, 3, 1, 2])
    logits = [
        _network(replace(graph, weights=with_prefix(prefix, weights)), network, x)
        for prefix, network in card.networks().items()
    ]
    mean = graph.node("Mean" if card.members else "Identity", *logits, output="logits")
    graph.node("Softmax", mean, output="probabilities")
    return _package(graph, card)


def _network(graph: OnnxGraph, card: ModelCard, x: str) -> str:
    """Adds one network, and returns the name of its logits."""
    architecture, task = parse(card.architecture), Task.of(card)
    flips = architecture.learning.tta == 2
    if flips:
        width = card.preprocessing.width
        x = graph.node("Concat", x, graph.node("Gather", x, np.arange(width)[::-1], axis=3), axis=0)
    for name, placed in zip(architecture.named_layers(task.classes), architecture.place(task), strict=True):
        x = graph.child(placed.layer, name, x, placed.input)
    if flips:
        views = graph.node("Reshape", x, np.array([2, -1, task.classes]))
        x = graph.node("ReduceMean", views, axes=[0], keepdims=0)
    return x


def _package(graph: OnnxGraph, card: ModelCard) -> ModelProto:
    start = onnx_input(card)
    outputs = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", len(card.class_names)])
        for name in ("probabilities", "logits")
    ]
    packaged = helper.make_model_gen_version(
        helper.make_graph(
            start.nodes + graph.nodes, "hpcnas", [start.images], outputs, start.constants + graph.constants
        ),
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name=_PRODUCER,
        producer_version=__version__,
        doc_string=f"{start.usage} Output `probabilities`: in the order of the metadata's `class_names`.",
    )
    helper.set_model_props(packaged, {name: json.dumps(value) for name, value in card.to_json().items()})
    return packaged
