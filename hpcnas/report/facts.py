"""The numbers that reports state, worked out from a run's history."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hpcnas.runs.events import JobStarted
from hpcnas.runs.history import History


class Spread(NamedTuple):
    """Summarises the scores of repeated runs."""

    runs: int
    mean: float
    std: float | None  # of a sample, so one run has none
    low: float
    high: float


def spread(values: Sequence[float | None]) -> Spread | None:
    """Summarises the values that are not None, if there are any."""
    known = [value for value in values if value is not None]
    if not known:
        return None
    std = statistics.stdev(known) if len(known) > 1 else None
    return Spread(len(known), statistics.mean(known), std, min(known), max(known))


def best_so_far(history: History) -> np.ndarray:
    """Returns [4, successful candidates]: the time, candidates finished, fitness and best fitness so far.

    Failed candidates count as finished. Only the first rung of successive halving counts, since the scores
    of longer trainings do not compare with it.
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
    """Says how many test images a class has, and what share of them the model got right."""

    number: int
    name: str
    images: int
    recall: float


def class_scores(confusion: Sequence[tuple[int, int, int]], names: Sequence[str]) -> list[ClassScore]:
    """Returns a row for each class among the test images."""
    images, right = Counter[int](), Counter[int]()
    for label, answer, count in confusion:
        images[label] += count
        right[label] += count * (label == answer)
    return [ClassScore(label, names[label], images[label], right[label] / images[label]) for label in images]


def job_seconds(history: History) -> list[tuple[JobStarted, float]]:
    """Returns each of the run's jobs, with the seconds that it lasted."""
    bounds = [0, *(job.at_s for job in history.jobs[1:]), history.elapsed_s]
    return [(job, end - start) for job, (start, end) in zip(history.jobs, pairwise(bounds), strict=False)]


def device_hours(history: History) -> dict[str, float]:
    """Returns the hours for which the run held devices, busy or not, by the devices' model."""
    hours: dict[str, float] = defaultdict(float)
    for job, seconds in job_seconds(history):
        for model, count in job.devices.items():
            hours[model] += count * seconds / 3600
    return hours


def words_of(architecture: str) -> list[str]:
    """Splits an architecture's text into its layers and settings, without having to know their blocks."""
    words, depth = list[str](), 0
    for piece in architecture.split():
        words += [f"{words.pop()} {piece}" if depth else piece]
        depth += piece.count("(") - piece.count(")")
    return words


class Failure(NamedTuple):
    """Counts the trials that failed in one way at one stage of the run."""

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
