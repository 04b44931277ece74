"""Runs a function on a GPU that several trainings share."""

import threading
from collections.abc import Callable
from typing import Any

import jax

from hpcnas.training.backend import Backend

SMALL_SHARE = 1 / 32  # of the memory; programs whose temporaries take more run one at a time
_TURN = threading.Lock()


class GpuProgram:
    """Compiles a function for each shape of its arguments, and asks the compiler how much memory it takes.

    A program needs its temporaries only while it runs, and a large one keeps a GPU busy by itself. So large
    ones take turns, and each of several trainings can have the batch that would fit alone.
    """

    def __init__(self, function: Callable, backend: Backend, **how: Any) -> None:
        self._jitted, self._small_bytes = backend.jit(function, **how), SMALL_SHARE * backend.memory_bytes
        self._compiled: dict[tuple, tuple[Callable, bool]] = {}

    def __call__(self, *arguments: Any) -> Any:
        shapes = tuple((leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(arguments))
        if shapes not in self._compiled:
            compiled = self._jitted.lower(*arguments).compile()  # type: ignore[attr-defined]
            is_small = compiled.memory_analysis().temp_size_in_bytes <= self._small_bytes
            self._compiled[shapes] = compiled, is_small
        run, is_small = self._compiled[shapes]
        if is_small:
            return run(*arguments)
        with _TURN:
            return jax.block_until_ready(run(*arguments))
