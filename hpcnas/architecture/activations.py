"""The activation functions that `conv`, `convbn` and `dense` can end with."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from hpcnas.architecture.block import Array, Graph
from hpcnas.architecture.geometry import Shape

ActivationName = Literal["relu", "leaky_relu", "tanh", "sigmoid", "hard_sigmoid", "gelu", "silu", "linear"]


class Activation(NamedTuple):
    function: Callable[[Any, Array], Array]  # takes the module jax.nn, and the input
    onnx: Callable[[Graph, str], str]  # adds its nodes to an ONNX graph
    rises: bool  # whether it never falls, so that max pooling may go before it


def _operator(kind: str, **attributes: float) -> Callable[[Graph, str], str]:
    return lambda graph, x: graph.node(kind, x, **attributes)


def _onnx_gelu(graph: Graph, x: str) -> str:
    gate = graph.node("Add", graph.node("Erf", graph.node("Mul", x, np.array(0.5**0.5))), np.array(1.0))
    return graph.node("Mul", graph.node("Mul", x, gate), np.array(0.5))


# The rectifiers multiply by a mask, since a select becomes a branch that a CPU often mispredicts.
ACTIVATIONS: dict[str, Activation] = {
    "relu": Activation(lambda nn, x: x * (x > 0), _operator("Relu"), rises=True),
    "leaky_relu": Activation(
        lambda nn, x: x * (0.1 + 0.9 * (x >= 0)).astype(x.dtype),
        _operator("LeakyRelu", alpha=0.1),
        rises=True,
    ),
    "tanh": Activation(lambda nn, x: nn.tanh(x), _operator("Tanh"), rises=True),
    "sigmoid": Activation(lambda nn, x: nn.sigmoid(x), _operator("Sigmoid"), rises=True),
    # This is Keras's of 2018, which one paper used. JAX's has another slope.
    "hard_sigmoid": Activation(
        lambda nn, x: (0.2 * x + 0.5).clip(0, 1), _operator("HardSigmoid", alpha=0.2, beta=0.5), rises=True
    ),
    "gelu": Activation(lambda nn, x: nn.gelu(x, approximate=False), _onnx_gelu, rises=False),
    "silu": Activation(
        lambda nn, x: nn.silu(x), lambda graph, x: graph.node("Mul", x, graph.node("Sigmoid", x)), rises=False
    ),
    "linear": Activation(lambda nn, x: x, _operator("Identity"), rises=True),
}


def onnx_activation(graph: Graph, x: str, shape: Shape, name: str) -> str:
    """Adds the block's bias to a value of this shape, and applies the activation."""
    biased = graph.node("Add", x, graph.weight("bias").reshape(-1, *(1 for _ in shape[:-1])))
    return ACTIVATIONS[name].onnx(graph, biased)


def activation_features(name: str) -> dict[str, float]:
    """Returns a one-hot feature for the activation, or none for the default, ReLU."""
    return {} if name == "relu" else {name: 1}
