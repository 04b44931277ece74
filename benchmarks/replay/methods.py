"""The methods that are compared. Each yields genomes and is sent their scores, None for a failure."""

import math
from collections import deque
from collections.abc import Callable, Generator
from functools import lru_cache, partial
from random import Random

from benchmarks.replay.plain_gp import plain_gp
from benchmarks.replay.table import Grid, TableSpace, genome_of
from hpcnas import strategies

Search = Generator[str, float | None]

_space = lru_cache(1)(TableSpace)


def ours(name: str, grid: Grid, seed: int) -> Search:
    strategy = strategies.create(name, _space(grid), Random(seed))
    while asked := strategy.ask(1):
        strategy.tell([strategies.Evaluation(asked[0], (yield genome_of(asked[0])))])


def regularised_evolution(grid: Grid, seed: int, population: int = 10, tournament: int = 10) -> Search:
    """The winner of a tournament is mutated, and the oldest dies. The sizes are the best of seven tried."""
    random = Random(seed)
    living: deque[tuple[float, str]] = deque(maxlen=population)
    while True:
        if len(living) < population:
            child = random.choice(grid.genomes)
        else:
            child = grid.mutate(max(random.sample(living, tournament))[1], random)
        living.append((_or_worst((yield child)), child))


def local_search(grid: Grid, seed: int) -> Search:
    """Moves to the first better neighbour, in random order, and starts anew where there is none."""
    random = Random(seed)
    while True:
        best, untried = -math.inf, [random.choice(grid.genomes)]
        while untried:
            genome = untried.pop()
            if (score := _or_worst((yield genome))) > best:
                best, untried = score, grid.neighbours(genome)
                random.shuffle(untried)


def with_optuna(sampler: str, ordered: bool, grid: Grid, seed: int) -> Search:
    """`ordered` declares the positions as integers, and otherwise they are categories."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    samplers: dict[str, Callable] = {
        "tpe": partial(optuna.samplers.TPESampler, multivariate=True),
        "gp": optuna.samplers.GPSampler,
    }
    study = optuna.create_study(direction="maximize", sampler=samplers[sampler](seed=seed))
    kinds = optuna.distributions
    positions: dict[str, optuna.distributions.BaseDistribution] = {
        str(place): kinds.IntDistribution(0, len(digits) - 1)
        if ordered
        else kinds.CategoricalDistribution(range(len(digits)))
        for place, digits in enumerate(grid.choices)
    }
    random, tried, repeats = Random(seed), set(), 0
    while True:
        if repeats >= 10:  # a sampler that is stuck would never end
            study.enqueue_trial({name: random.randrange(len(grid.choices[int(name)])) for name in positions})
        trial = study.ask(positions)
        genome = "".join(digits[trial.params[str(place)]] for place, digits in enumerate(grid.choices))
        repeats = repeats + 1 if genome in tried else 0
        tried.add(genome)
        score = yield genome
        study.tell(trial, score, optuna.trial.TrialState.FAIL if score is None else None)


def _or_worst(score: float | None) -> float:
    return -math.inf if score is None else score


METHODS: dict[str, Callable[[Grid, int], Search]] = {
    "guided": partial(ours, "guided"),
    "random": partial(ours, "random"),
    "regularised-evolution": regularised_evolution,
    "local-search": local_search,
    "plain-gp": partial(plain_gp, False),
    "plain-gp-ordered": partial(plain_gp, True),
    "optuna-tpe": partial(with_optuna, "tpe", False),
    "optuna-tpe-ordered": partial(with_optuna, "tpe", True),
    "optuna-gp": partial(with_optuna, "gp", False),
}
