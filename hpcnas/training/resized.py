"""Resizes a data set's images once, for the networks that begin by shrinking them."""

import math
import threading
from functools import lru_cache

import numpy as np

from hpcnas.architecture import Architecture
from hpcnas.architecture.blocks import Resize
from hpcnas.data.scaling import is_linear
from hpcnas.training.backend import Backend
from hpcnas.training.batches import Feed

_MOST_BYTES = 2**29  # of one copy, since every worker keeps its own
_KEPT_COPIES = 3  # as many as a search has resolutions
_VALUES_AT_ONCE = 2**22


class ResizedCopies:
    """Keeps the latest copies. They are float32, so a network sees what it would have computed itself."""

    def __init__(self, images: np.ndarray, backend: Backend) -> None:
        self._images, self._backend, self._lock = images, backend, threading.Lock()
        self._feed = lru_cache(_KEPT_COPIES)(self._make_feed)

    def feed_for(self, architecture: Architecture, scaling: np.ndarray) -> Feed | None:
        """Returns the images at the network's resolution, or None if the network must resize them itself."""
        first, shape = next(iter(architecture.layers), None), self._images.shape[1:]
        # Only a linear scale can wait until after the interpolation.
        if not (isinstance(first, Resize) and is_linear(scaling)):
            return None
        values = math.prod(first.output(shape))
        if values >= math.prod(shape) or 4 * values * len(self._images) > _MOST_BYTES:
            return None
        with self._lock:
            return self._feed(first)

    def _make_feed(self, resize: Resize) -> Feed:
        images, shape = self._images, self._images.shape[1:]
        copy = np.empty((len(images), *resize.output(shape)), np.float32)
        count = math.ceil(_VALUES_AT_ONCE / math.prod(shape))
        for start in range(0, len(images), count):
            part = slice(start, start + count)
            copy[part] = resize.forward(None, images[part].astype(np.float32), False)
        return Feed(copy, self._backend, zoom=math.sqrt(copy[0].size / images[0].size))
