"""The activation functions that `conv` and `dense` can end with."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from hpcnas.architecture.block import Array, Graph
from hpcnas.architecture.geometry import Shape

ActivationName = Literal["relu", "leaky_relu", "tanh", "sigmoid", "hard_sigmoid", "linear"]


class Activation(NamedTuple):
    function: Callable[[Any, Array], Array]  # takes the module jax.nn, and the input
    onnx_type: str
    onnx_attributes: dict[str, float]
    rises: bool  # whether it never falls, so that max pooling may go before it


# The rectifiers multiply by a mask, since a select becomes a branch that a CPU often mispredicts.
ACTIVATIONS: dict[str, Activation] = {
    "relu": Activation(lambda nn, x: x * (x > 0), "Relu", {}, rises=True),
    "leaky_relu": Activation(
        lambda nn, x: x * (0.1 + 0.9 * (x >= 0)).astype(x.dtype), "LeakyRelu", {"alpha": 0.1}, rises=True
    ),
    "tanh": Activation(lambda nn, x: nn.tanh(x), "Tanh", {}, rises=True),
    "sigmoid": Activation(lambda nn, x: nn.sigmoid(x), "Sigmoid", {}, rises=True),
    # This is Keras's of 2018, which one paper used. JAX's has another slope.
    "hard_sigmoid": Activation(
        lambda nn, x: (0.2 * x + 0.5).clip(0, 1), "HardSigmoid", {"alpha": 0.2, "beta": 0.5}, rises=True
    ),
    "linear": Activation(lambda nn, x: x, "Identity", {}, rises=True),
}


def onnx_activation(graph: Graph, x: str, shape: Shape, name: str) -> str:
    """Adds the block's bias to a value of this shape, and applies the activation."""
    biased = graph.node("Add", x, graph.weight("bias").reshape(-1, *(1 for _ in shape[:-1])))
    return graph.node(ACTIVATIONS[name].onnx_type, biased, **ACTIVATIONS[name].onnx_attributes)


def activation_features(name: str) -> dict[str, float]:
    """Names any activation but the usual one."""
    return {} if name == "relu" else {name: 1}
