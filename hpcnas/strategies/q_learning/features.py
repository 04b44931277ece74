"""Encodes an action as a row of numbers, all of them near the range from 0 to 1.

The first 16 columns are the paper's, and the layers of its Table 1 use no others.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from hpcnas.architecture.blocks import Block, Dense
from hpcnas.spaces.features import STANDARD_FEATURES
from hpcnas.strategies.q_learning.actions import Action, Output

_DECADES = range(1, 11)
COLUMNS = (
    *STANDARD_FEATURES[:12],
    *("lr", "lr value"),
    *STANDARD_FEATURES[12:14],
    "output",
    *STANDARD_FEATURES[14:],
    # The best learning rate is a middle one, which no linear function of its value can prefer.
    *(f"lr 1e-{decade}" for decade in _DECADES),
)


@lru_cache(maxsize=1 << 14)
def row(action: Action, extra: tuple[str, ...] = ()) -> np.ndarray:
    """Describes an action by the standard columns, and then by a space's `extra` features."""
    named = _describe(action)
    return np.array([named.get(column, 0) for column in COLUMNS + extra], np.float32)


def padded(episodes: Sequence[Sequence[Action]], length: int, extra: tuple[str, ...] = ()) -> np.ndarray:
    """Returns [episodes, length, columns]. Zeros come before a short episode; a long one loses its start."""
    rows = np.zeros((len(episodes), length, len(COLUMNS + extra)), np.float32)
    for own, episode in zip(rows, episodes, strict=True):
        if episode:
            own[-len(episode) :] = [row(action, extra) for action in episode[-length:]]
    return rows


def _describe(action: Action) -> dict[str, float]:
    if isinstance(action, Block):
        return action.features()
    if isinstance(action, Output):
        return Dense(action.classes).features() | {"output": 1}
    decade = -math.log10(action)
    return {"lr": 1, "lr value": decade / 10, f"lr 1e-{round(decade)}": 1}
