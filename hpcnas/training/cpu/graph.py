"""A network as a graph of shared programs, which Python runs forward and backward."""

from collections import Counter
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct

from hpcnas.architecture.activations import ACTIVATIONS
from hpcnas.training import operations
from hpcnas.training.backend import Backend
from hpcnas.training.cpu.programs import Program, shared_program
from hpcnas.training.cpu.tracing import trace
from hpcnas.training.network import Moments
from hpcnas.training.variables import Arrays, SeenMoments, Variables

# A value is known by a weight's saved name, by the number of the layer whose random key it is, or as an
# activation by "layer/number".
Name = Hashable
_IMAGES = "images"


class _Node(NamedTuple):
    function: Callable
    inputs: tuple[Name, ...]
    outputs: tuple[Name, ...]


class _Call(NamedTuple):
    program: Program
    inputs: tuple[Name, ...]
    outputs: tuple[Name, ...]
    wrt: list[Name]  # the inputs that need a gradient
    of: list[Name]  # the outputs that have one
    spent: list[Name]  # the values that no later call reads


class _Graph:
    """Joins the traces of a network's layers."""

    def __init__(self, variables: Variables, batch: int, training: bool) -> None:
        self.nodes: list[_Node] = []
        self.shapes: dict[Name, ShapeDtypeStruct] = {}
        self.logits: Name = _IMAGES
        self.moments: dict[tuple[str, str], list[Name]] = {}
        self.statistics: dict[str, Name] = {}
        for number, layer in enumerate(variables.layers.values()):
            traced = trace(layer.block, (batch, *layer.input), training)
            names: dict[Any, Name] = {value: f"{number}/{place}" for place, value in enumerate(traced.shapes)}
            names |= {traced.x: self.logits, traced.key: number}
            names |= dict(zip(traced.variables, layer.variables, strict=True))
            self.shapes |= {names[value]: shape for value, shape in traced.shapes.items()}
            for function, inputs, outputs in traced.pieces:
                self.nodes.append(
                    _Node(function, tuple(map(names.get, inputs)), tuple(map(names.get, outputs)))
                )
            for path, seen in traced.moments.items():
                self.moments[layer.statistics_of(path)] = [names[value] for value in seen]
            for path, value in traced.statistics.items():
                self.statistics[layer.block.saved_name(layer.name, path)] = names[value]
            self.logits = names[traced.y]
        self.results = {
            self.logits,
            *self.statistics.values(),
            *(name for two in self.moments.values() for name in two),
        }
        self._pool_early()

    def signature(self, node: _Node) -> tuple:
        """Returns the node's function and input shapes, which identify its compiled program."""
        return node.function, tuple(self.shapes[name] for name in node.inputs)

    def spent(self) -> list[list[Name]]:
        """Lists for each node the values that it is the last to read, so that their memory is used again."""
        last = {name: place for place, node in enumerate(self.nodes) for name in node.inputs}
        return [
            [name for name in dict.fromkeys(node.inputs) if last[name] == place and name not in self.results]
            for place, node in enumerate(self.nodes)
        ]

    def differentiated(self, params: set[Name]) -> set[Name]:
        """Returns the values that depend on a parameter and that the logits depend on."""
        moving = set(params)
        for _, inputs, outputs in self.nodes:
            if not moving.isdisjoint(inputs):
                moving.update(
                    name for name in outputs if jnp.issubdtype(self.shapes[name].dtype, jnp.inexact)
                )
        found = {self.logits}
        for _, inputs, outputs in reversed(self.nodes):
            if not found.isdisjoint(outputs):
                found.update(moving.intersection(inputs))
        return found

    def _pool_early(self) -> None:
        """Moves max pooling before a bias and a non-decreasing activation, which leaves them less work."""
        readers = Counter([*self.results, *(name for node in self.nodes for name in node.inputs)])
        for place in range(1, len(self.nodes)):
            activation, pool = self.nodes[place - 1 : place + 1]
            if (
                _rises(activation.function)
                and getattr(pool.function, "operation", None) is operations.max_pool
                and pool.inputs == activation.outputs
                and readers[pool.inputs[0]] == 1
            ):
                (x, bias), (middle,), (y,) = activation.inputs, activation.outputs, pool.outputs
                self.shapes[middle] = self.shapes[y]
                self.nodes[place - 1] = _Node(pool.function, (x,), (middle,))
                self.nodes[place] = _Node(activation.function, (middle, bias), (y,))


def _rises(function: Any) -> bool:
    is_activation = getattr(function, "operation", None) is operations.bias_and_activate
    return is_activation and ACTIVATIONS[dict(function.settings)["act"]].rises


class GraphNetwork:
    """Computes a network on batches of one size. Programs are compiled at their first use by any network."""

    def __init__(self, variables: Variables, batch: int, backend: Backend) -> None:
        self.batch, self._variables, self._backend = batch, variables, backend
        self._for_training: dict[tuple, Program] = {}

    def compile(self) -> None:
        """Compiles whatever earlier networks have not, for training and for inference."""
        _ = self._training, self._inference

    def infer(self, weights: Arrays, x: Array) -> Array:
        """Returns the logits."""
        graph, calls = self._inference
        values: dict[Name, Any] = {**weights, _IMAGES: x}  # type: ignore[dict-item]
        for program, inputs, outputs, _, _, spent in calls:
            values.update(zip(outputs, program.run(*[values[name] for name in inputs]), strict=True))
            for name in spent:
                del values[name]
        return values[graph.logits]

    def forward(
        self, weights: Arrays, x: Array, noise: np.ndarray
    ) -> tuple[Array, SeenMoments, Arrays, list]:
        """Returns the logits in training, the moments, the new statistics, and a tape for `backward`."""
        graph, calls = self._training
        values: dict[Name, Any] = {**weights, **dict(enumerate(noise)), _IMAGES: x}  # type: ignore[dict-item]
        tape = []
        for program, inputs, outputs, _, _, spent in calls:
            results, saved = program.forward(*[values[name] for name in inputs])
            values.update(zip(outputs, results, strict=True))
            tape.append(saved)
            for name in spent:
                del values[name]
        moments = {names: Moments(*(values[name] for name in seen)) for names, seen in graph.moments.items()}
        return (
            values[graph.logits],
            moments,
            {name: values[new] for name, new in graph.statistics.items()},
            tape,
        )

    def backward(self, tape: list, gradient: Array) -> Arrays:
        """Turns the gradient of the logits into those of the parameters. It empties the tape."""
        graph, calls = self._training
        gradients: dict[Name, Any] = {graph.logits: gradient}
        for program, _, _, wrt, of, _ in reversed(calls):
            saved = tape.pop()
            if of:
                for name, part in zip(
                    wrt, program.backward(saved, *[gradients.pop(name) for name in of]), strict=True
                ):
                    gradients[name] = gradients[name] + part if name in gradients else part
        return {
            name: gradients[name] if name in gradients else np.broadcast_to(np.float32(0), variable.shape)
            for name, variable in self._variables.params.items()
        }

    @cached_property
    def _training(self) -> tuple[_Graph, list[_Call]]:
        graph, calls = _Graph(self._variables, self.batch, training=True), []
        moving = graph.differentiated({*self._variables.params.keys() - self._variables.frozen})
        for node, spent in zip(graph.nodes, graph.spent(), strict=True):
            of = tuple(place for place, name in enumerate(node.outputs) if name in moving)
            wrt = tuple(place for place, name in enumerate(node.inputs) if name in moving and of)
            program = shared_program(*graph.signature(node), wrt, of, self._backend)
            self._for_training[graph.signature(node)] = program
            names = [node.inputs[place] for place in wrt], [node.outputs[place] for place in of]
            calls.append(_Call(program, node.inputs, node.outputs, *names, spent))
        return graph, calls

    @cached_property
    def _inference(self) -> tuple[_Graph, list[_Call]]:
        """Builds the graph for inference. It reuses training's programs where it can, to compile less."""
        graph, calls = _Graph(self._variables, self.batch, training=False), []
        for node, spent in zip(graph.nodes, graph.spent(), strict=True):
            signature = graph.signature(node)
            program = self._for_training.get(signature) or shared_program(*signature, (), (), self._backend)
            calls.append(_Call(program, node.inputs, node.outputs, [], [], spent))
        return graph, calls
