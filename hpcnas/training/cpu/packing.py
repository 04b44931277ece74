"""Packs many arrays into one vector of a round length, so that networks can share a compiled update."""

import math
from typing import Any

import numpy as np

from hpcnas.architecture import Shape
from hpcnas.training.variables import Arrays

_ALIGNMENT = 16  # values; JAX uses a NumPy view without copying it only if it starts on 64 bytes
_LEAST, _STRIDE = 1 << 13, 1 << 18  # lengths double from _LEAST to _STRIDE, then grow by _STRIDE


class Packing:
    """Packs and unpacks with NumPy, which works on JAX's own memory and has nothing to compile."""

    def __init__(self, shapes: dict[str, Shape]) -> None:
        self._places, used = {}, 0
        for name, shape in shapes.items():
            self._places[name] = slice(used, used + math.prod(shape)), shape
            used += _round_up(math.prod(shape), _ALIGNMENT)
        self.length = _round_up(used, min(max(1 << (used - 1).bit_length(), _LEAST), _STRIDE))
        ends = [*(place.start for place, _ in self._places.values()), self.length][1:]
        self._gaps = [
            np.broadcast_to(np.float32(0), end - place.stop)
            for (place, _), end in zip(self._places.values(), ends, strict=True)
        ]

    def pack(self, arrays: Arrays) -> np.ndarray:
        """Copies the arrays into a new vector, with zeros between them."""
        spare = np.empty(self.length + _ALIGNMENT, np.float32)
        aligned = spare[-spare.ctypes.data // spare.itemsize % _ALIGNMENT :][: self.length]
        flat = (np.asarray(arrays[name]).ravel() for name in self._places)
        return np.concatenate(
            [part for pair in zip(flat, self._gaps, strict=True) for part in pair], out=aligned
        )

    def unpack(self, vector: Any) -> Arrays:
        """Returns a view of each array."""
        vector = np.asarray(vector)
        return {name: vector[place].reshape(shape) for name, (place, shape) in self._places.items()}


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step
