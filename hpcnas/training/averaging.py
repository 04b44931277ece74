"""Averages a long training's weights over its last part (stochastic weight averaging; Izmailov et al., 2018).

As the learning rate nears zero, a network may learn its training images by heart. The average is as settled
as the last weights are, but has memorised less.
"""

import math
from collections.abc import Iterable

import numpy as np

from hpcnas.training.recipes import Recipe
from hpcnas.training.variables import Arrays

_LEAST_EPOCHS = 20  # a guess: a shorter training seldom memorises enough to repay a second validation
_MARKS = 64  # evenly spaced in the schedule, at which weights may be added
_EARLIEST = 0.5  # of the schedule
# Weights drift apart with the sum of learning rate times weight decay over the steps between them.
_MOST_DRIFT = 4  # measured: averages over 2.4 to 7 gained, and those over 12 or more lost


class WeightAverage:
    """Sums the weights that a training has at evenly spaced points of the end of its schedule."""

    def __init__(self, recipe: Recipe, images: int, params: Iterable[str]) -> None:
        """`params` names the weights to average. With none, nothing is ever added."""
        self._recipe, self._least_steps = recipe, recipe.steps(_LEAST_EPOCHS, images)
        self._sums = {name: f"sum of {name}" for name in params}
        # This is all that a checkpoint needs.
        self.state: Arrays = {key: np.zeros((), np.float32) for key in self._sums.values()}
        self.state["marks"] = np.zeros(2, np.int64)  # how many have been added, and the last of them

    @property
    def count(self) -> int:
        return int(self.state["marks"][0])

    def will_be_used(self, step: int, progress: float) -> bool:
        """Says whether the training, at its pace so far, will be long enough for averaging."""
        return bool(self._sums) and step >= progress * self._least_steps

    def is_due(self, step: int, progress: float) -> bool:
        """Says whether the weights after this step belong in the average."""
        if progress < _EARLIEST or math.floor(progress * _MARKS) <= self.state["marks"][1]:
            return False
        drift = self._recipe.lr * self._recipe.wd * step / progress * (1 - progress) ** 2 / 2
        return self.will_be_used(step, progress) and drift <= _MOST_DRIFT

    def add(self, weights: Arrays, progress: float) -> None:
        self.state |= {key: np.asarray(self.state[key] + weights[name]) for name, key in self._sums.items()}
        self.state["marks"] = np.array([self.count + 1, math.floor(progress * _MARKS)])

    def mean(self) -> Arrays:
        return {name: self.state[key] / np.float32(self.count) for name, key in self._sums.items()}
