"""The numbers that reports state, worked out from a run's history."""

import math
import statistics
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from hpcnas.runs.folder import Run
from hpcnas.runs.history import History, Record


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
    """Rows of time, candidates finished (failures too), fitness and best fitness; a column a success.

    Only the first rung counts, since longer trainings do not compare with it.
    """
    arrivals = enumerate((each for each in history.finished("search").values() if not each["rung"]), 1)
    good = [
        (each["finished_s"], count, each["fitness"]) for count, each in arrivals if each["status"] == "ok"
    ]
    columns = np.array(good, float).reshape(-1, 3).T
    return np.vstack([columns, np.maximum.accumulate(columns[2])])


def wilson_interval(accuracy: float, images: int) -> tuple[float, float]:
    """Wilson's 95% interval for a share of independent images."""
    pull = 1.96**2 / images
    half = math.sqrt(pull * accuracy * (1 - accuracy) + pull**2 / 4)
    return max(0, (accuracy + pull / 2 - half) / (1 + pull)), (accuracy + pull / 2 + half) / (1 + pull)


def class_scores(confusion: list[list[int]], names: list[str]) -> list[Record]:
    """A row for each class among the test images, the weakest first."""
    answers: dict[int, Counter[int]] = defaultdict(Counter)
    for label, answer, count in confusion:
        answers[label][answer] = count
    rows: list[Record] = []
    for label, given in answers.items():
        images, right = given.total(), given.pop(label, 0)
        mistakes = [(names[answer], count) for answer, count in given.most_common(2)]
        about = {"number": label, "name": names[label], "images": images}
        rows.append(about | {"recall": right / images, "mistakes": mistakes})
    return sorted(rows, key=lambda row: (row["recall"], row["number"]))


def failures(run: Run) -> list[Record]:
    """A row for each kind of failure at each stage, with its count and its latest case."""
    kinds: dict[tuple[str, str], list[Record]] = defaultdict(list)
    for purpose, results in run.history.results.items():
        for record in results.values():
            if record["status"] != "ok":
                kinds[purpose, record["status"]].append(record)
    for event in run.history.retired:
        kinds["worker", "retired"].append({"message": f"rank {event['rank']}: {event['reason']}"})
    return [
        {"architecture": ""} | cases[-1] | {"stage": stage, "status": status, "cases": len(cases)}
        for (stage, status), cases in kinds.items()
    ]
