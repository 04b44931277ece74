"""Muon's step (Jordan et al., 2024): pushes the singular values of each flattened kernel towards 1.

Each Newton-Schulz step multiplies X by a polynomial in X'X. Iterating on that small Gram matrix, and
touching X just twice, gives the same result for a fraction of the work. It runs on NumPy or JAX arrays.
"""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from hpcnas.architecture import Shape
from hpcnas.training.recipes import MUON_RMS
from hpcnas.training.variables import Arrays

_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_STEPS = 5


def orthogonalise(kernels: Arrays, batch_up_to: int = 0) -> Arrays:
    """Returns each kernel's orthogonal form, scaled to the size of one of Adam's updates.

    Gram matrices up to the size `batch_up_to` are padded to it and iterated as one, for fewer launches.
    """
    flat = {name: kernel.reshape(-1, kernel.shape[-1]) for name, kernel in kernels.items()}
    batches: dict[int, list[str]] = defaultdict(list)
    for name, x in flat.items():
        batches[max(min(x.shape), batch_up_to)].append(name)
    found = {}
    for size, names in batches.items():
        xp = flat[names[0]].__array_namespace__()
        grams = [x.T @ x if _tall(x) else x @ x.T for x in (flat[name] for name in names)]
        padded = [gram if len(gram) == size else xp.pad(gram, (0, size - len(gram))) for gram in grams]
        for name, gram, whitener in zip(names, grams, _whiteners(xp.stack(padded)), strict=True):
            x = flat[name]
            scaled = whitener[: len(gram), : len(gram)] * (MUON_RMS * max(x.shape) ** 0.5)
            found[name] = (x @ scaled if _tall(x) else scaled @ x).reshape(kernels[name].shape)
    return found


def shares(shapes: dict[str, Shape], parts: int) -> list[list[str]]:
    """Divides the kernels' names into parts that take about equally long to orthogonalise."""

    def work(name: str) -> int:
        short, long = sorted((math.prod(shapes[name][:-1]), shapes[name][-1]))
        return short**2 * (2 * long + 4 * _STEPS * short)

    found: list[list[str]] = [[] for _ in range(parts)]
    for name in sorted(shapes, key=work, reverse=True):
        min(found, key=lambda share: sum(map(work, share))).append(name)
    return found


def _tall(x: Any) -> bool:
    return x.shape[0] >= x.shape[1]


def _whiteners(grams: Any) -> Any:
    """Returns for each X'X the matrix that takes X to its orthogonal form."""
    identity = np.eye(grams.shape[-1], dtype=np.float32)
    squared_norms = grams.trace(axis1=1, axis2=2)[:, None, None] + 1e-20
    grams, products = grams / squared_norms, identity / squared_norms**0.5
    a, b, c = _COEFFICIENTS
    for steps_left in reversed(range(_STEPS)):
        polynomials = a * identity + b * grams + c * (grams @ grams)
        products = products @ polynomials
        grams = polynomials @ grams @ polynomials if steps_left else grams
    return products
