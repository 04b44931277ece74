"""Textbook Bayesian optimisation over a whole table, with the network's size as one more feature."""

import math
from functools import lru_cache
from itertools import product
from random import Random

import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import rankdata

from benchmarks.replay.table import Grid

_RANDOM_STARTS = 3
_POOL = 4000  # random genomes that are scored for each proposal, beside the neighbours of the best
_LENGTHS, _NOISES = (2, 4, 8), (1e-3, 1e-2, 1e-1)  # the pair with the highest marginal likelihood is used


def plain_gp(ordered: bool, grid: Grid, seed: int):
    """Maximises the expected improvement in rank, with a Matérn 5/2 kernel on the genes and the size.

    `ordered` takes the genes as amounts, and otherwise they are categories.
    """
    random, draws, scores = Random(seed), np.random.default_rng(seed), {}
    points = _points_of(grid, ordered)
    while True:
        if len(scores) < _RANDOM_STARTS:
            genome = random.choice(grid.genomes)
        else:
            best = sorted(scores, key=scores.get)[-_RANDOM_STARTS:]
            drawn = [grid.genomes[at] for at in draws.integers(len(grid.genomes), size=_POOL)]
            near = [neighbour for genome in best for neighbour in grid.neighbours(genome)]
            pool = sorted({grid.canonical.get(genome) for genome in drawn + near} - {None, *scores})
            values = ndtri((rankdata(list(scores.values())) - 0.5) / len(scores))
            genome = pool[_improvement(points(scores), values, points(pool)).argmax()]
        score = yield genome
        scores[genome] = -math.inf if score is None else score


@lru_cache(1)
def _points_of(grid, ordered):
    """Returns the function that describes genomes."""
    digits = np.array([list(genome) for genome in grid.genomes])
    kinds = [digits[:, [place]] == choices for place, choices in enumerate(grid.choices)]
    if ordered:
        kinds = [1.5 * kind.argmax(1) / max(kind.shape[1] - 1, 1) for kind in kinds]
    size = np.log1p([grid.costs[genome].params for genome in grid.genomes])
    features = np.column_stack([*kinds, (size - size.mean()) / (size.std() or 1)])
    rows = {genome: row for row, genome in enumerate(grid.genomes)}
    return lambda genomes: features[[rows[genome] for genome in genomes]]


def _improvement(known, values, pool):
    def evidence(settings):
        covariance = _kernel(known, known, settings[0]) + settings[1] * np.eye(len(known))
        return -values @ np.linalg.solve(covariance, values) - np.linalg.slogdet(covariance)[1]

    length, noise = max(product(_LENGTHS, _NOISES), key=evidence)
    across = _kernel(pool, known, length)
    weights = across @ np.linalg.inv(_kernel(known, known, length) + noise * np.eye(len(known)))
    deviation = np.sqrt(np.maximum(1 - (weights * across).sum(1), 1e-12))
    lead = (weights @ values - values.max()) / deviation
    return deviation * (lead * ndtr(lead) + np.exp(-(lead**2) / 2) / math.sqrt(2 * math.pi))


def _kernel(first, second, length):
    squares = (first**2).sum(1)[:, None] + (second**2).sum(1) - 2 * first @ second.T
    distances = np.sqrt(5 * np.maximum(squares, 0)) / length
    return (1 + distances + distances**2 / 3) * np.exp(-distances)
