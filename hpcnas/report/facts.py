"""The numbers that reports state, worked out from a run's history."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hpcnas.runs.history import History


class Spread(NamedTuple):
    runs: int
    mean: float
    std: float | None  # of a sample, so one run has none
    low: float
    high: float


def spread(values: list[float | None]) -> Spread | None:
    known = [value for value in values if value is not None]
    if not known:
        return None
    std = statistics.stdev(known) if len(known) > 1 else None
    return Spread(len(known), statistics.mean(known), std, min(known), max(known))


def best_so_far(history: History) -> np.ndarray:
    """Returns [4, successful candidates]: the time, candidates finished, fitness and best fitness so far.

    Failed candidates count as finished.
    Only the first rung counts, since longer trainings do not compare with it.
    """
    arrivals = enumerate((trial for trial in history.finished("search").values() if not trial.rung), 1)
    good = [(trial.finished_s, count, trial.fitness) for count, trial in arrivals if trial.status == "ok"]
    columns = np.array(good, float).reshape(-1, 3).T
    return np.vstack([columns, np.maximum.accumulate(columns[2])])


def wilson_interval(accuracy: float, images: int) -> tuple[float, float]:
    """Returns Wilson's 95% interval for a share of independent images."""
    pull = 1.96**2 / images
    half = math.sqrt(pull * accuracy * (1 - accuracy) + pull**2 / 4)
    return max(0, (accuracy + pull / 2 - half) / (1 + pull)), (accuracy + pull / 2 + half) / (1 + pull)


class ClassScore(NamedTuple):
    number: int
    name: str
    images: int
    recall: float
    mistakes: list[tuple[str, int]]  # the classes that it is most often taken for, and how often


def class_scores(confusion: Sequence[tuple[int, int, int]], names: Sequence[str]) -> list[ClassScore]:
    """Returns a row for each class among the test images, the weakest first."""
    answers: dict[int, Counter[int]] = defaultdict(Counter)
    for label, answer, count in confusion:
        answers[label][answer] = count
    rows = []
    for label, given in answers.items():
        images, right = given.total(), given.pop(label, 0)
        mistakes = [(names[answer], count) for answer, count in given.most_common(2)]
        rows.append(ClassScore(label, names[label], images, right / images, mistakes))
    return sorted(rows, key=lambda row: (row.recall, row.number))


class Failure(NamedTuple):
    stage: str
    status: str
    cases: int
    message: str  # of the latest case, as is the architecture
    architecture: str


def failures(history: History) -> list[Failure]:
    """Returns a row for each kind of failure at each stage."""
    kinds: dict[tuple[str, str], list[tuple[str, str]]] = defaultdict(list)
    for purpose, trials in history.results.items():
        for trial in trials.values():
            if trial.status != "ok":
                kinds[purpose, trial.status].append((trial.message, trial.architecture))
    for event in history.retired:
        kinds["worker", "retired"].append((f"rank {event.rank}: {event.reason}", ""))
    return [Failure(*kind, len(cases), *cases[-1]) for kind, cases in kinds.items()]
