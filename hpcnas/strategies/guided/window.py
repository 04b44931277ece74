"""Keeps the results that the surrogate is fitted on: the best, the latest and, if wanted, a Pareto front."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import scipy

from hpcnas.architecture import Architecture
from hpcnas.strategies.strategy import Evaluation

Standing = tuple[float, float]  # rung, then fitness: a promoted network has beaten those left behind
_FAILED: Standing = (-math.inf, 0.0)


class Window:
    def __init__(self, size: int, params: Callable[[Architecture], float | None]) -> None:
        """`params` returns a network's size, or None if the network does not fit the images."""
        self._size, self._params = size, params
        self._standings: dict[Architecture, Standing] = {}  # the latest last

    def add(self, evaluations: Sequence[Evaluation]) -> None:
        for architecture, fitness, rung in evaluations:
            standing = (rung, fitness) if fitness is not None and math.isfinite(fitness) else _FAILED
            # A training that fails later keeps what it had reached.
            self._standings[architecture] = max(standing, self._standings.pop(architecture, _FAILED))

    def trim(self, keep_front: bool) -> None:
        best = self.best_first(self._standings)
        kept = {*self._first(self._size // 3, best), *(self.front(best) if keep_front else ())}
        kept.update(self._first(self._size - self._size // 3, reversed(self._standings)))
        self._standings = {each: standing for each, standing in self._standings.items() if each in kept}

    def best_first(self, merits: Mapping[Architecture, Any]) -> list[Architecture]:
        """Sorts the networks whose training did not fail by their values in `merits`, the highest first."""
        trained = (each for each, standing in self._standings.items() if standing != _FAILED)
        return sorted(trained, key=merits.__getitem__, reverse=True)

    def front(self, best_first: Iterable[Architecture]) -> list[Architecture]:
        """Returns the Pareto front of score and size.

        A network must be clearly smaller than the better ones on it, which keeps the front short.
        """
        front, smallest = [], math.inf
        for each in best_first:
            if (params := self._params(each)) is not None and params < 0.85 * smallest:
                front.append(each)
                smallest = params
        return front

    def scores(self, among: Iterable[Architecture] | None = None) -> dict[Architecture, float]:
        """Returns each network's rank as a quantile of the standard normal distribution.

        With ranks, neither a rung nor a very bad result sets the scale. Another run's results have not
        competed with this run's, so they are ranked apart.
        """
        standings = self._standings if among is None else {each: self._standings[each] for each in among}
        failures = {each: standing for each, standing in standings.items() if standing == _FAILED}
        foreign = {each: standing for each, standing in standings.items() if standing[0] < 0}
        own = {each: standing for each, standing in standings.items() if standing[0] >= 0}
        return _normal_ranks(foreign) | _normal_ranks(own and own | failures)

    def _first(self, count: int, architectures: Iterable[Architecture]) -> Iterable[Architecture]:
        return islice((each for each in architectures if self._params(each) is not None), count)


def _normal_ranks(standings: dict[Architecture, Standing]) -> dict[Architecture, float]:
    order = sorted(standings.values())
    shares = [
        (bisect_left(order, each) + bisect_right(order, each)) / 2 / len(order) for each in standings.values()
    ]
    return dict(zip(standings, scipy.special.ndtri(shares), strict=True))
