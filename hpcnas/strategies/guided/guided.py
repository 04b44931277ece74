"""Breeds candidates from the best networks, and proposes those with the highest expected improvement."""

import importlib
import math
from collections import deque
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import compress
from random import Random
from typing import Annotated, NamedTuple

import numpy as np
import scipy
from pydantic import Field, PositiveInt

from hpcnas.architecture import Architecture
from hpcnas.architecture.network import Cost
from hpcnas.errors import InputError
from hpcnas.spaces import Space
from hpcnas.strategies.guided.surrogate import Posterior
from hpcnas.strategies.guided.window import Window
from hpcnas.strategies.strategy import Evaluation, Strategy

_SAMPLES = 100  # drawn once, to learn how the space's networks vary and to start from
_START = 3  # with fewer results than this, the best network means little
_PARENTS = 3
_MOST_PARENTS = 32
_PATIENCE = 5  # each stretch of this many results without a new best adds a parent
_RESTART = 12  # restarts begin after this many results without a new best
_FORGOTTEN = 0.8  # a restart ignores networks this near to the best; two random networks are 1 apart
_MOST_BATCH = 64
# Among thousands of workers, rank 0 has a few milliseconds for a proposal, so each is chosen from fewer.
_RUNNING_A_PROPOSAL = 32
_MOST_HURRIED_BATCH = 256
_LEAST_CHOICE = 2  # candidates in the pool for each further proposal of a batch
_MOST_RUNNING = 96  # the surrogate takes at most this many running trials into account
_CROSSOVER = 0.1  # the share of offspring that come from crossover; the others are mutants
_FRONT = np.geomspace(0.01, 1, 13)  # limits on the size, as shares of the best network's


class _Usual(NamedTuple):
    """Holds random networks, and the statistics of their features and sizes, by which others are scaled."""

    samples: list[Architecture]
    centre: np.ndarray
    distance: float
    size: float
    size_deviation: float


class Guided(Strategy):
    """Evolution whose offspring are screened by a Gaussian process before any is trained.

    pool: the candidates bred for a proposal.
    window: the results that the surrogate is fitted on.
    size_prior: how long larger networks are presumed better. After this many results, a network of median
        size needs twice the expected improvement of the largest. The presumption fades; 0 turns it off.
    """

    stops_early = True

    def __init__(
        self,
        space: Space,
        random: Random,
        pool: PositiveInt = 160,
        window: Annotated[int, Field(ge=_START, le=2000)] = 192,
        size_prior: Annotated[float, Field(ge=0, le=100)] = 10,
    ) -> None:
        super().__init__(space, random)
        self.pool, self.size_prior = pool, size_prior
        # The same mutants come up again and again while their parents last.
        self._admits = lru_cache(4096)(space.admits)
        self._cost = lru_cache(4096)(space.cost)
        self._size = lru_cache(4096)(space.size)
        self._features = lru_cache(4096)(lambda each: np.array(space.features(each), float))
        self.window = Window(window, self._params)
        self._starting = space.starting_networks()
        self._started: deque[Architecture] = deque(maxlen=_MOST_RUNNING)  # `pending` has no repeatable order
        self._results = 0
        self._best: Architecture | None = None
        self._best_since = 0
        self._restarting = False

    @cached_property
    def _queue(self) -> deque[Architecture]:
        """Holds the next proposals: at first one network of each family, then the other starting ones."""
        if not (starting := self._starting):
            return deque()
        mutants = self.space.mutants_of_new_families(starting[0], [*starting, *self.seen], self.random)
        families = 1 + len(self.space.other_families())
        return deque([*starting[:families], *mutants, *starting[families:]])

    def propose(self) -> Architecture:
        while self._queue and self._queue[0] in self.seen:
            self._queue.popleft()
        if not self._queue:
            # With many trials running one more result changes little, so one fit serves several proposals.
            hurried = min(len(self.pending) // _RUNNING_A_PROPOSAL, _MOST_HURRIED_BATCH)
            self._queue.extend(self._choose(max(min(1 + len(self.pending) // 4, _MOST_BATCH), hurried)))
        if not self._queue:  # nothing new was found: a fit for each of the tries that follow would be wasted
            self._queue.extend(self.space.sample(self.random) for _ in range(_SAMPLES))
        return self._queue.popleft()

    def warm_up(self) -> None:
        """Imports scipy.special ahead of its first use, which comes only after the starting networks."""
        importlib.import_module("scipy.special")

    def expect(self, architecture: Architecture) -> None:
        super().expect(architecture)
        self._started.append(architecture)

    def learn(self, evaluations: Sequence[Evaluation]) -> None:
        # With --pareto, small networks are promoted too, so a rung does not tell which network is better.
        self.window.add([each for each in evaluations if each.rung <= 0 or not self.seeks_front])
        self._results += sum(each.rung <= 0 for each in evaluations)

    def _choose(self, count: int) -> list[Architecture]:
        self.window.trim(self.seeks_front)
        scores = self.window.scores()
        ranked = [each for each in self.window.best_first(scores) if self._admits(each)]
        stalled = self._stalled(ranked)
        self._restarting = stalled >= _RESTART + len(self.pending) and not self._restarting
        if self._restarting:
            # Every second choice forgets the best network's surroundings, which may be a local optimum.
            distances = np.linalg.norm(self._points(scores) - self._points(ranked[:1]), axis=1)
            scores = self.window.scores(compress(scores, distances > _FORGOTTEN))
            ranked, stalled = [each for each in ranked if each in scores], 0
        parents = min(_PARENTS + (stalled + len(self.pending)) // _PATIENCE, _MOST_PARENTS)
        pool = self._candidates(ranked, parents, count)
        pool = pool or self._unseen(self.space.sample(self.random) for _ in range(1 + self.pool // 4 + count))
        limits = [math.inf]
        if self.seeks_front and ranked:
            limits += list(_FRONT * self._size(ranked[0]))
        return self._pick(count, pool, scores, limits) if pool else []

    def _stalled(self, ranked: list[Architecture]) -> int:
        """Counts the results since the best network changed.

        It returns 0 with --pareto, since a Pareto front may improve while its best network stays.
        """
        if self.seeks_front or not ranked:
            return 0
        if ranked[0] != self._best:
            self._best, self._best_since = ranked[0], self._results
        return self._results - self._best_since

    def _candidates(self, ranked: list[Architecture], parents: int, count: int) -> list[Architecture]:
        """Breeds a pool for `count` proposals from the best or starting networks, or else takes samples."""
        if len(ranked) >= _START:
            chosen = ranked[:parents] + (self.window.front(ranked) if self.seeks_front else [])
        elif self._starting:
            chosen = ranked + self._starting
        else:
            samples = self._unseen(self._usual.samples)
            return samples if len(samples) > _SAMPLES / 2 else []
        offspring = [self._breed(chosen) for _ in range(self.pool * (24 + min(count, _MOST_BATCH)) // 24)]
        pool = self._unseen(offspring)
        if len(pool) < _LEAST_CHOICE * (count - 1):  # a long search has tried most of their children
            pool = self._unseen([*pool, *(self.space.mutate(each, self.random) for each in offspring)])
        return pool

    def _breed(self, parents: list[Architecture]) -> Architecture:
        parent = self.random.choice(parents)
        if self.random.random() < _CROSSOVER:
            return self.space.crossover(parent, self.random.choice(parents), self.random)
        return self.space.mutate(parent, self.random)

    def _pick(
        self, count: int, pool: list[Architecture], scores: dict[Architecture, float], limits: list[float]
    ) -> list[Architecture]:
        """Picks `count` candidates by expected improvement, summed over the size limits that each meets.

        Under each limit, the score to beat is the best of the networks within that limit.
        """
        running = [each for each in self._started if each in self.pending and self._params(each) is not None]
        known = np.array(list(scores.values()))
        posterior = Posterior(self._points(scores), known, self._points(running), self._points(pool))
        believed = np.append(known, posterior.running_mean)[:, None]
        floor = believed.min(initial=0)
        bars = np.where(self._meets([*scores, *running], limits), believed, floor).max(0, initial=floor)
        meets, weights = self._meets(pool, limits), self._presumption(pool)
        chosen: list[int] = []
        for _ in range(min(count, len(pool), _MOST_BATCH)):
            worth = weights * (meets * posterior.improvement(bars)).sum(1)
            worth[chosen] = -math.inf
            chosen.append(index := int(worth.argmax()))
            posterior.start(index)
            bars = np.where(meets[index], np.maximum(bars, posterior.mean[index]), bars)
        worth[chosen] = -math.inf
        chosen += list(np.argsort(-worth, kind="stable")[: min(count, len(pool)) - len(chosen)])  # if hurried
        return [pool[index] for index in chosen]

    def _unseen(self, drawn: Iterable[Architecture]) -> list[Architecture]:
        distinct = dict.fromkeys(map(self.space.canonical, drawn))
        return [each for each in distinct if each not in self.seen and self._admits(each)]

    @cached_property
    def _usual(self) -> _Usual:
        drawn = (self.space.canonical(self.space.sample(self.random)) for _ in range(_SAMPLES))
        samples = [each for each in drawn if self._params(each) is not None]
        samples = samples or [Architecture(())]  # the output layer alone fits any images
        features = np.array([self._features(each) for each in samples])
        sizes = np.array([_size(self._cost(each)) for each in samples])
        distance = math.sqrt(2 * features.var(0).sum())
        return _Usual(samples, features.mean(0), max(distance, 0.01), sizes.mean(), max(sizes.std(), 0.01))

    def _points(self, architectures: Iterable[Architecture]) -> np.ndarray:
        features = np.array([self._features(each) for each in architectures])
        return (features.reshape(-1, len(self._usual.centre)) - self._usual.centre) / self._usual.distance

    def _presumption(self, pool: list[Architecture]) -> np.ndarray:
        """Returns each candidate's weight under the size prior.

        It is the share of random networks that are smaller, to a power that falls as results come in.
        In another family, few FLOPs do not mean a weak network, and the prior would only pile layers on.
        """
        sizes = np.array([_size(self._cost(each)) for each in pool])
        is_off = self.seeks_front or (self._best and self.space.is_of_other_family(self._best))
        power = 0 if is_off else self.size_prior / max(self._results + len(self.pending), _START)
        return scipy.special.ndtr((sizes - self._usual.size) / self._usual.size_deviation) ** power

    def _meets(self, architectures: list[Architecture], limits: list[float]) -> np.ndarray:
        return np.array([self._size(each) for each in architectures])[:, None] <= limits

    def _params(self, architecture: Architecture) -> float | None:
        try:
            return self._size(architecture)
        except InputError:
            return None


def _size(cost: Cost) -> float:
    return math.log1p(cost.params) + math.log1p(cost.flops)
