"""Which networks the final round trains."""

import math
from dataclasses import replace
from itertools import count, islice

from hpcnas.architecture import Architecture, parse
from hpcnas.runs.history import History, Record, best_first
from hpcnas.runs.tables import pareto_rows
from hpcnas.search.settings import NO_BASELINE, Settings
from hpcnas.spaces import Space
from hpcnas.spaces.default import DefaultSpace
from hpcnas.spaces.stages import BASELINE

_ON_THE_FRONT = 4  # networks that --pareto trains at least
_LANES_FOR_BASELINE = 3
_MOST_LANES = 256  # each keeps a checkpoint on disk
_FEW_NETWORKS = 8  # beyond these, most further lanes go to further seeds
_BASELINE_SEEDS = 3


def trainings_needed(settings: Settings) -> int:
    """However few the devices are."""
    return (_ON_THE_FRONT if settings.pareto else 1) + (settings.baseline not in (None, NO_BASELINE))


def choose(history: History, settings: Settings, space: Space, last_resort: str, lanes: int) -> list[Record]:
    """An entry for each of `lanes` trainings that can run at once, or for more if more are needed.

    Networks that have been in this round already are passed over.
    """
    lanes, tried = min(lanes, _MOST_LANES), {entry["architecture"] for entry in history.finalists}
    baseline = None if tried else _baseline(settings, space, lanes)
    seeds = range(min(1 + lanes // _FEW_NETWORKS, _BASELINE_SEEDS) if baseline else 0)
    baselines = [
        {"role": "baseline", "architecture": baseline, "seed": settings.seed + each} for each in seeds
    ]
    least = _ON_THE_FRONT if settings.pareto else 1
    wanted = max(lanes - len(baselines), least)

    reserves = [{"architecture": last_resort, "trial": None}]
    slow = [each for each in history.finished("search").values() if each["status"] == "out_of_time"]
    ranked: dict[str, Record] = {}
    front = _spread(pareto_rows(history), wanted) if settings.pareto else []
    for record in (*front, *best_first(history.succeeded("search")), *best_first(slow), *reserves):
        if record["architecture"] not in tried:
            ranked.setdefault(record["architecture"], record)
    most = min(max(_FEW_NETWORKS, wanted // 4, len(front)), len(history.succeeded("search")) or 1)
    networks = list(ranked.values())[:most]
    if not networks:
        return []
    finalists = (
        {
            "role": "finalist",
            "architecture": each["architecture"],
            "search_trial": each["trial"],
            "seed": seed,
        }
        for seed in count(settings.seed)
        for each in networks
    )
    chosen = list(islice(finalists, max(lanes - len(baselines), min(least, len(networks)))))
    needed = [entry | {"needed": True} for entry in (*chosen[:least], *baselines[:1])]
    first = max([history.next_number("final"), *(entry["trial"] + 1 for entry in history.finalists)])
    entries = [*needed, *chosen[least:], *baselines[1:]]
    return [entry | {"trial": number} for number, entry in enumerate(entries, first)]


def _baseline(settings: Settings, space: Space, lanes: int) -> str | None:
    """The built-in one takes a lane that would otherwise train a third finalist."""
    if settings.baseline == NO_BASELINE:
        return None
    if settings.baseline:  # where it is silent, it learns as the search's first networks did
        given = parse(settings.baseline)
        return str(
            replace(
                given, learning=replace(space.canonical(Architecture(())).learning, **given.learning.chosen())
            )
        )
    if not isinstance(space, DefaultSpace) or lanes < _LANES_FOR_BASELINE + trainings_needed(settings) - 1:
        return None
    network = space.widest(BASELINE)
    return str(network) if network else None


def _spread(front: list[Record], wanted: int) -> list[Record]:
    """The front's best, then again and again the network whose size is furthest from those chosen."""
    chosen = front[-1:]
    while len(chosen) < min(wanted, len(front)):
        chosen.append(
            max(
                front, key=lambda each: min(abs(math.log(each["params"] / near["params"])) for near in chosen)
            )
        )
    return chosen
