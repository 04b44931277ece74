"""Chooses the networks that the final round trains."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, count, islice

from hpcnas.architecture import Architecture, parse
from hpcnas.planning.baseline import baseline_like
from hpcnas.planning.regularisation import FinalAugmentation
from hpcnas.runs.events import Entry, Trial
from hpcnas.runs.history import History
from hpcnas.runs.ranking import best_candidates_first, best_first, wide_leaders
from hpcnas.runs.tables import pareto_front
from hpcnas.spaces import Space
from hpcnas.training.metric_names import Precision

_PARALLEL_FOR_BASELINE = 2  # trainings at once, beyond the needed ones
_MOST_PARALLEL = 256  # each keeps a checkpoint on disk
_FEW_NETWORKS = 8  # beyond these, most further devices go to further seeds
_BASELINE_SEEDS = 3
_TRUSTED_FIRST = 3  # finalists; further seeds would add little to an ensemble


@dataclass(frozen=True)
class FinalistChooser:
    history: History
    augmentation: FinalAugmentation
    space: Space
    precision: Precision  # of a candidate's fitness
    seed: int
    networks_needed: int  # above 1, they are spread along the front
    named_baseline: str | None
    wants_own_baseline: bool
    first_network: str  # the safest starting network
    margin: float  # the ratio of odds by which one of another family must lead it, or 0
    doubts_all: bool  # whether every other network must

    def choose(self, parallel: int) -> list[Entry]:
        """Returns an entry for each of the trainings that can run at once, or more if more are needed."""
        parallel = min(parallel, _MOST_PARALLEL)
        ranked = self._ranked(parallel)
        if not ranked:
            return []
        best = Entry(trial=0, role="finalist", architecture=next(iter(ranked)), seed=self.seed, needed=True)
        ablations = self._ablations(best)
        baselines = [] if self.history.finalists else self._baselines(best, parallel - len(ablations))
        room = parallel - len(baselines) - len(ablations)
        most = max(_FEW_NETWORKS, room // 4, room if self.networks_needed > 1 else 0)
        networks = dict(islice(ranked.items(), min(most, len(self.history.succeeded("search")) or 1)))
        finalists = (
            replace(best, architecture=network, search_trial=ranked[network], seed=seed, needed=False)
            for network, seed in self._with_seeds(networks)
        )
        least = min(self.networks_needed, len(networks))
        chosen = list(islice(finalists, max(room, least)))
        needed = [replace(entry, needed=True) for entry in (*chosen[:least], *ablations, *baselines[:1])]
        entries = [*needed, *chosen[least:], *baselines[1:]]
        return [
            replace(entry, trial=number)
            for number, entry in enumerate(entries, self.history.next_number("final"))
        ]

    def _ranked(self, parallel: int) -> dict[str, int | None]:
        """Returns the networks, the best first, each with the trial that it stands on.

        Those that have failed in this round come last, since the cause may have passed, and not at all if
        they diverged.
        """
        history = self.history
        slow = [trial for trial in history.finished("search").values() if trial.status == "out_of_time"]
        front = (
            _spread(
                pareto_front(history, self._size, longest=True),
                max(parallel, self.networks_needed),
                self._size,
            )
            if self.networks_needed > 1
            else []
        )
        ranked: dict[str, int | None] = {}
        for trial in (
            *front,
            *self.best_candidates(),
            *best_first(slow),
        ):
            ranked.setdefault(self._augmented(trial.architecture), trial.trial)
        ranked.setdefault(self._augmented(self.first_network), None)
        finals = history.finalists_results()
        tried = {final.architecture: final.status for final in finals if final and final.status != "ok"}
        usable = (network for network in ranked if tried.get(network) != "diverged")
        in_order = sorted(usable, key=tried.__contains__)
        # The search only estimated latency. Measuring it is slow, so it stops once there are enough.
        fast = (network for network in in_order if self.space.limits.is_fast_enough(parse(network)))
        return {network: ranked[network] for network in islice(fast, max(parallel, _FEW_NETWORKS))}

    def _size(self, trial: Trial) -> float:
        return self.space.size(parse(trial.architecture)) or 1

    def best_candidates(self) -> list[Trial]:
        """Ranks the candidates. After brief trainings, those whose lead may be misleading come last."""
        ranked = best_candidates_first(self.history.succeeded("search"), self.precision)
        return sorted(ranked, key=lambda trial: self._is_doubted(trial.architecture))

    def _is_doubted(self, network: str) -> bool:
        if not self.margin or network in self._wide_leaders:
            return False
        return self.doubts_all or self.space.is_of_other_family(parse(network))

    @cached_property
    def _wide_leaders(self) -> set[str]:
        trials, rungs = self.history.succeeded("search"), self.history.plan.rungs if self.history.plan else 1
        return wide_leaders(trials, self.first_network, self.margin, self.precision, rungs)

    def _with_seeds(self, networks: dict[str, int | None]) -> Iterator[tuple[str, int]]:
        """Yields every network with one seed, then every network with the next, and so on.

        What learns soonest often ends badly, so the first places go to seeds of networks that are trusted.
        """

        def seed_by_seed(chosen: Iterable[str]) -> Iterator[tuple[str, int]]:
            return ((network, seed) for seed in count(self.seed) for network in chosen)

        trials = self.history.finished("search")
        trusted = [
            network
            for network, trial in networks.items()
            if trial is None or not self._is_doubted(trials[trial].architecture)
        ]
        trusted_go_first = self.margin and self.doubts_all and trusted and not self.history.finalists
        first = list(islice(seed_by_seed(trusted), _TRUSTED_FIRST)) if trusted_go_first else []
        return chain(first, (pair for pair in seed_by_seed(networks) if pair not in first))

    def _augmented(self, network: str) -> str:
        return str(self.augmentation.added_to(parse(network)))

    def _ablations(self, best: Entry) -> list[Entry]:
        """Returns the best finalist without any augmentation that might change labels, if it has some."""
        plain = str(self.augmentation.without_unsafe(parse(best.architecture)))
        return [replace(best, role="ablation", architecture=plain)] if plain != best.architecture else []

    def _baselines(self, best: Entry, parallel: int) -> list[Entry]:
        """Returns the baseline's entries. By default it learns as the search's first networks did."""
        learning = self.augmentation.added_to(self.space.canonical(Architecture(()))).learning
        network = None
        if self.named_baseline:
            named = parse(self.named_baseline)
            network = replace(named, learning=replace(learning, **named.learning.chosen()))
        elif self.wants_own_baseline and parallel >= _PARALLEL_FOR_BASELINE + self.networks_needed:
            network = baseline_like(
                self.space.cost(Architecture(parse(best.architecture).layers)).flops, self.space, learning
            )
        seeds = range(self.seed, self.seed + min(1 + parallel // _FEW_NETWORKS, _BASELINE_SEEDS))
        return [
            Entry(trial=0, role="baseline", architecture=str(network), seed=seed) for seed in seeds if network
        ]


def _spread(front: list[Trial], wanted: int, size: Callable[[Trial], float]) -> list[Trial]:
    """Returns the front's best, then again and again the network whose size is furthest from those chosen."""
    chosen = front[-1:]
    while len(chosen) < min(wanted, len(front)):
        chosen.append(
            max(front, key=lambda trial: min(abs(math.log(size(trial) / size(near))) for near in chosen))
        )
    return chosen
