"""Cuts a block's Flax module into pieces that can be compiled apart.

The module is traced with a placeholder for each tuned operation. Each placeholder becomes a piece, and so
does each stretch of other JAX code between them. A block with no tuned operation is thus one piece.
Between pieces, every four-dimensional activation is in the stored layout of `kernels`.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import count, groupby
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import unflatten_dict
from jax import Array, ShapeDtypeStruct, lax
from jax.extend.core import ClosedJaxpr, JaxprEqn, Primitive, Var, get_opaque_trace_state, jaxpr_as_fun

from hpcnas.architecture import Shape
from hpcnas.architecture.blocks import Block
from hpcnas.training import operations
from hpcnas.training.cpu.kernels import TO_STORED, TUNED, Kernel, from_stored, to_stored
from hpcnas.training.network import PLAIN, BlockModule, Kernels, Moments, Path, training_pass
from hpcnas.training.variables import declared

ADD = Kernel(lax.add)  # of two activations of one shape, for which the layout makes no difference

_placeholder = Primitive("tuned_kernel")
_placeholder.multiple_results = True
_placeholder.def_abstract_eval(lambda *_, kernel, results: results)


class Piece(NamedTuple):
    """A tuned operation, or a stretch of other code, with the values that it reads and makes."""

    function: Callable[..., list[Array]]
    inputs: tuple[Var, ...]
    outputs: tuple[Var, ...]


class Trace(NamedTuple):
    """One block at one shape, as pieces that are connected by JAX's symbolic values."""

    pieces: list[Piece]
    shapes: dict[Var, ShapeDtypeStruct]  # as they are stored
    x: Var
    key: Var
    variables: list[Var]  # in the order of `declared`
    y: Var
    moments: dict[Path, Moments]
    statistics: dict[Path, Var]  # the new values of those that are carried from step to step


@dataclass(frozen=True, eq=False)
class PlainCode:
    """A stretch of a block's own JAX code, which sees feature maps in Flax's layout."""

    jaxpr: ClosedJaxpr
    inputs_are_maps: list[bool]
    outputs_are_maps: list[bool]

    def __call__(self, *stored: Array) -> list[Array]:
        inputs = [
            from_stored(x) if is_map else x for x, is_map in zip(stored, self.inputs_are_maps, strict=True)
        ]
        outputs = jaxpr_as_fun(self.jaxpr)(*inputs)
        return [
            to_stored(y) if is_map else y for y, is_map in zip(outputs, self.outputs_are_maps, strict=True)
        ]


class Untuned(Kernel):
    """An operation of a block's own that sees no feature map, so that it can run as it is written."""

    def __call__(self, *arrays: Array) -> list[Array]:
        return jax.tree.leaves(self.operation(*arrays, **dict(self.settings)))


class _Placeholders(Kernels):
    """Marks the tuned operations in one trace, except inside a block's own vmap, scan or jit."""

    def __init__(self, key: Array) -> None:
        self._key, self._streams, self._outermost = key, count(), get_opaque_trace_state()

    def run(self, operation: Callable, *arrays: Array, **settings: Any) -> Any:
        needs_layout = operation not in TUNED and any(array.ndim == 4 for array in arrays)
        if needs_layout or get_opaque_trace_state() != self._outermost:
            return super().run(operation, *arrays, **settings)
        kernel = (Kernel if operation in TUNED else Untuned)(operation, tuple(settings.items()))
        results = _placeholder.bind(
            *arrays, kernel=kernel, results=_results(kernel, *map(jax.typeof, arrays))
        )
        return results if len(results) > 1 else results[0]

    def dropout(self, module: nn.Module, x: Array, rate: float) -> Array:
        """Uses the layer's own key, since deriving another would be one more program to compile."""
        if get_opaque_trace_state() != self._outermost:
            return super().dropout(module, x, rate)
        kernel = Kernel(operations.dropout, (("rate", rate), ("stream", next(self._streams))))
        return _placeholder.bind(x, self._key, kernel=kernel, results=(jax.typeof(x),))[0]


@lru_cache(maxsize=1024)
def trace(block: Block, shape: Shape, training: bool) -> Trace:
    """Traces the block on inputs of this shape, which includes the batch."""
    return _cut(block, shape, training, _Placeholders) or _cut(block, shape, training, lambda _: PLAIN)  # type: ignore[return-value]


@lru_cache(maxsize=1024)
def _results(kernel: Kernel, *inputs: Any) -> tuple:
    return tuple(jax.make_jaxpr(partial(kernel.operation, **dict(kernel.settings)))(*inputs).out_avals)


def _cut(block: Block, shape: Shape, training: bool, kernels_for: Callable[[Array], Kernels]) -> Trace | None:
    """Traces the block and cuts it into pieces.

    It returns None if a tuned operation gets an argument in the wrong layout, such as a computed kernel.
    """
    variables = declared(block, shape[1:])

    def apply(x: Array, key: Array, *values: Array) -> tuple:
        module = BlockModule(block, kernels_for(key))
        given = {
            (variable.collection, *variable.path): value
            for variable, value in zip(variables, values, strict=True)
            if not (training and variable.is_measured)
        }
        if not training:
            return module.apply(unflatten_dict(given), x), {}, {}
        y, moments, statistics = training_pass(module, unflatten_dict(given), x, key)
        # A copy is a value of its own, so that no piece takes it for an activation.
        return y, moments, {path: jnp.copy(value) for path, value in statistics.items()}

    inputs = [ShapeDtypeStruct(shape, jnp.float32), ShapeDtypeStruct((2,), jnp.uint32)]
    inputs += [ShapeDtypeStruct(variable.shape, variable.dtype) for variable in variables]
    traced, results = jax.make_jaxpr(apply, return_shape=True)(*inputs)
    x, key, *weights = traced.jaxpr.invars
    y, moments, statistics = jax.tree.unflatten(jax.tree.structure(results), traced.jaxpr.outvars)
    equations = _needed(traced.jaxpr.eqns, traced.jaxpr.outvars)
    values = [*traced.jaxpr.invars, *(value for equation in equations for value in equation.outvars)]
    maps = {value for value in values if _rank(value) == 4} - {*weights, *statistics.values()}
    if (pieces := _pieces(traced, equations, maps)) is None:
        return None
    shapes = {value: _stored_shape(value, value in maps) for value in values if hasattr(value.aval, "shape")}
    return Trace(pieces, shapes, x, key, weights, y, moments, statistics)


def _needed(equations: Sequence[JaxprEqn], results: Iterable) -> list[JaxprEqn]:
    """Leaves out the equations on which no result depends."""
    wanted, kept = set(_symbols(results)), []
    for equation in reversed(equations):
        if equation.effects or not wanted.isdisjoint(equation.outvars):
            wanted.update(_symbols(equation.invars))
            kept.append(equation)
    return kept[::-1]


def _pieces(traced: ClosedJaxpr, equations: list[JaxprEqn], maps: set[Var]) -> list[Piece] | None:
    pieces, constants = [], set(traced.jaxpr.constvars)
    runs = [
        list(run) for _, run in groupby(equations, lambda eqn: eqn.primitive is _placeholder and eqn.outvars)
    ]
    for place, run in enumerate(runs):
        first, made = run[0], [value for equation in run for value in equation.outvars]
        read = [value for equation in run for value in _symbols(equation.invars) if value not in constants]
        if first.primitive is _placeholder:
            expected = [position == 0 and _rank(value) == 4 for position, value in enumerate(first.invars)]
            if len(read) < len(expected) or [value in maps for value in read] != expected:
                return None
            pieces.append(Piece(first.params["kernel"], tuple(read), tuple(made)))
        elif len(run) == 1 and first.primitive is lax.add_p and _are_two_alike(read, maps):
            pieces.append(Piece(ADD, tuple(read), tuple(made)))
        else:
            later = (
                value
                for following in runs[place + 1 :]
                for equation in following
                for value in equation.invars
            )
            wanted, own = set(_symbols([*later, *traced.jaxpr.outvars])), set(made)
            inputs = tuple(dict.fromkeys(value for value in read if value not in own))
            outputs = tuple(value for value in made if value in wanted)
            unnamed = traced.jaxpr.debug_info.with_unknown_names()
            jaxpr = traced.jaxpr.replace(invars=inputs, outvars=outputs, eqns=run, debug_info=unnamed)
            layouts = ([value in maps for value in side] for side in (inputs, outputs))
            pieces.append(Piece(PlainCode(ClosedJaxpr(jaxpr, traced.consts), *layouts), inputs, outputs))
    return pieces


def _are_two_alike(values: list[Var], maps: set[Var]) -> bool:
    return len(values) == 2 and len({(value.aval, value in maps) for value in values}) == 1


def _symbols(values: Iterable) -> Iterable[Var]:
    """Leaves out literal numbers."""
    return (value for value in values if isinstance(value, Var))


def _rank(value: Any) -> int:
    return getattr(value.aval, "ndim", 0)


def _stored_shape(value: Any, is_map: bool) -> ShapeDtypeStruct:
    shape = value.aval.shape
    return ShapeDtypeStruct(tuple(shape[axis] for axis in TO_STORED) if is_map else shape, value.aval.dtype)
