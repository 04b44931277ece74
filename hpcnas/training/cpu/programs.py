"""Compiles each piece of a block once for its shape, and shares it among all networks that contain it."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import jax
from jax import Array, ShapeDtypeStruct
from jax.extend.core import Var, jaxpr_as_fun

from hpcnas.training import operations
from hpcnas.training.backend import Backend
from hpcnas.training.cpu import convolution
from hpcnas.training.cpu.kernels import Kernel
from hpcnas.training.cpu.tracing import ADD, Untuned

KEPT_PROGRAMS = 256  # the least recently used go, so a trainer's memory stays flat

Shapes = tuple[ShapeDtypeStruct, ...]
Places = tuple[int, ...]


class Program:
    """Holds a function compiled for fixed shapes. It never changes, so threads can share it."""

    def __init__(self, function: Callable, inputs: Shapes, backend: Backend) -> None:
        for_forward, _ = _backends(function, inputs, backend)
        self._forward = _compile(lambda *arrays: function(*arrays), inputs, for_forward)

    def run(self, *arrays: Array) -> Sequence[Array]:
        return self._forward(*arrays)

    def forward(self, *arrays: Array) -> tuple[Sequence[Array], list[Array]]:
        """Returns the outputs, and what `backward` will need."""
        return self.run(*arrays), []

    def backward(self, saved: list[Array], *gradients: Array) -> Sequence[Array]:
        """Turns the gradients of the differentiated outputs into those of the differentiated inputs."""
        return []


class _Differentiated(Program):
    """Also computes the gradients of the inputs `wrt` from those of the outputs `of`."""

    def __init__(self, function: Callable, inputs: Shapes, wrt: Places, of: Places, backend: Backend) -> None:
        def with_pullback(*arrays: Array) -> tuple[list[Array], Any]:
            def of_moving(*moving: Array) -> tuple[list[Array], list[Array]]:
                outputs = function(*(dict(enumerate(arrays)) | dict(zip(wrt, moving, strict=True))).values())
                return [outputs[place] for place in of], outputs

            _, pullback, outputs = jax.vjp(of_moving, *(arrays[place] for place in wrt), has_aux=True)
            return outputs, pullback

        traced, (outputs, pullback) = jax.make_jaxpr(with_pullback, return_shape=True)(*inputs)
        saved, structure = jax.tree.flatten(pullback)
        # Much of what the pullback saves is an input or an output, which XLA would copy to return it again.
        # So the program returns only the rest, and `forward` picks each from `inputs + results`.
        given, results = traced.jaxpr.invars, traced.jaxpr.outvars
        places: dict[object, int] = {value: at for at, value in enumerate([*given, *results[: len(outputs)]])}
        returned, self._saved_places = list(range(len(outputs))), []
        for place, value in enumerate(results[len(outputs) :], len(outputs)):
            symbol = value if isinstance(value, Var) else object()
            if symbol not in places:
                places[symbol] = len(given) + len(returned)
                returned.append(place)
            self._saved_places.append(places[symbol])

        def forward(*arrays: Array) -> list[Array]:
            everything = jaxpr_as_fun(traced)(*arrays)
            return [everything[place] for place in returned]

        def backward(saved: list[Array], *gradients: Array) -> tuple[Array, ...]:
            return jax.tree.unflatten(structure, saved)(list(gradients))

        self._outputs = len(outputs)
        for_forward, for_backward = _backends(function, inputs, backend)
        self._forward = _compile(forward, inputs, for_forward)
        self._backward = _compile(backward, (saved, *(outputs[place] for place in of)), for_backward)

    def run(self, *arrays: Array) -> Sequence[Array]:
        return self._forward(*arrays)[: self._outputs]

    def forward(self, *arrays: Array) -> tuple[Sequence[Array], list[Array]]:
        results = self._forward(*arrays)
        held = [*arrays, *results]
        return results[: self._outputs], [held[place] for place in self._saved_places]

    def backward(self, saved: list[Array], *gradients: Array) -> Sequence[Array]:
        return self._backward(saved, *gradients)


class _Sum(Program):
    """Adds two activations. Its gradient is passed on as it is, where a compiled one would be two copies."""

    def __init__(self, wrt: Places) -> None:
        self._forward, self._terms = lambda first, second: [first + second], len(wrt)

    def backward(self, saved: list[Array], *gradients: Array) -> Sequence[Array]:
        return gradients * self._terms


@lru_cache(KEPT_PROGRAMS)
def shared_program(function: Callable, inputs: Shapes, wrt: Places, of: Places, backend: Backend) -> Program:
    """Returns the compiled function, differentiated if `wrt` and `of` name any inputs and outputs."""
    if function == ADD:
        return _Sum(wrt)
    return _Differentiated(function, inputs, wrt, of, backend) if of else Program(function, inputs, backend)


def _backends(function: Any, inputs: Shapes, backend: Backend) -> tuple[Backend, Backend]:
    """Chooses the compiler's options for the forward and the backward pass, by the length of their sums."""
    long = backend.for_long_sums()
    if isinstance(function, Untuned):
        return long, long
    if function == Kernel(operations.linear):  # on vectors, the kernel's gradient sums over just the batch
        return long, backend if inputs[0].ndim == 2 else long
    if getattr(function, "operation", None) is operations.convolve:
        form = convolution.fastest_form(*inputs, **dict(function.settings))
        return backend, backend if form is convolution.transformed else long  # the others sum over all pixels
    return backend, backend


def _compile(function: Callable, inputs: tuple, backend: Backend) -> Callable:
    return backend.jit(function).lower(*inputs).compile()  # type: ignore[attr-defined]
