"""Lets the networks of one process share their compiled GPU kernels, which most of them have in common."""

import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def shared_kernels() -> dict[str, Any]:
    """Returns the option that turns the cache on. XLA replaces the file whole, so threads can share it."""
    return {"xla_gpu_kernel_cache_file": str(Path(_folder().name, "kernels"))}


def computes_rightly(options: dict[str, Any]) -> bool:
    """Checks that XLA's kernel cache gives correct results.

    The second test program takes one kernel from the cache, and has another with the name of a cached one.
    XLA leaves that cache off by default, and some of its releases have had faults there.
    """
    x = np.linspace(-1, 1, 64 * 64, dtype=np.float32).reshape(64, 64)
    try:
        for name in ("tanh", "exp"):
            program = jax.jit(_sums_and(getattr(jnp, name)), compiler_options=options)
            for found, expected in zip(program(x), _sums_and(getattr(np, name))(x), strict=True):
                np.testing.assert_allclose(found, expected, atol=1e-4)
    except (AssertionError, jax.errors.JaxRuntimeError) as error:
        print(f"hpcnas: XLA's kernel cache is faulty, so it is left off: {error}", file=sys.stderr)
        return False
    return True


def _sums_and(function: Any) -> Any:
    return lambda x: ((x * x).sum(0), 2 * function(x[::2].T))


@cache
def _folder() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory(prefix="hpcnas-")
