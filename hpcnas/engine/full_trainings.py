"""The phase in which networks are trained fully, sharing the devices and the time that is left."""

import math
from collections.abc import Callable
from dataclasses import replace

from hpcnas.engine.coordinator import Coordinator
from hpcnas.engine.phase import Assignment, FixedJobs
from hpcnas.planning.final_round import FinalRound
from hpcnas.runs.events import Entry, Trial
from hpcnas.runs.history import History
from hpcnas.training.job import FullJob

_LATE_S = 2.0
_MARGIN = 0.005  # of their time; several trainings aim to end so much sooner, so that a late one is not lost


class FullTrainings(FixedJobs):
    """Against the clock, the entries marked `needed` get equal turns, and the others only spare devices."""

    def __init__(
        self,
        coordinator: Coordinator,
        entries: list[Entry],
        job: FullJob,
        final_round: FinalRound,
        ends_s: float | None,
        reserves: Callable[[], list[Entry]] = lambda: [],
        adapt: Callable[[FullJob], FullJob] = lambda job: job,
    ) -> None:
        """`job` is a pattern for all, and `adapt` has the last word on each.

        `reserves` is asked for further entries after every result.
        """
        self._adapt = adapt
        self._run, self._job, self._reserves = coordinator.run, job, reserves
        history = coordinator.run.history
        self._needed = set(history.running("final"))  # what an earlier job began is finished too
        left = [entry for entry in entries if entry.trial not in history.finished("final")]
        self.turn_s, latest = math.inf, None
        if ends_s:
            final_round = replace(final_round, needed=sum(entry.needed for entry in left))
            trials = len(history.finished("search"))
            left_s = ends_s - coordinator.now()
            margin_s = _MARGIN * left_s if len(left) > 1 else 0
            training_s = left_s - margin_s - final_round.overhead_s(trials)
            self.turn_s = _turn_s(training_s, final_round.rounds, history)
            closing_at = ends_s - final_round.closing_s(trials)
            self._job = replace(
                job,
                deadline_s=closing_at - margin_s,
                max_train_s=max(self.turn_s, 1) if final_round.rounds > 1 else None,
            )
            latest = closing_at + _LATE_S
        coordinator.display.begin("Training fully", trials=len(entries), finished=len(entries) - len(left))
        super().__init__(
            [*map(self._assign, entries)], history.finished("final"), latest, final_round.group_size
        )

    def ask(self, count: int, now: float) -> list[Assignment]:
        if self._any_success and (deadline_s := self._job.deadline_s):
            self._left = [job for job in self._left if job.number in self._needed and now < deadline_s]
        return super().ask(count, now)

    def tell(self, trials: list[Trial]) -> None:
        super().tell(trials)
        self._left[:0] = map(self._assign, self._reserves())

    def _note(self, trials: list[Trial]) -> None:
        """Counts only finalists as successes, since a baseline or an ablation is no stand-in for one."""
        super()._note([trial for trial in trials if trial.role not in ("baseline", "ablation")])

    def _assign(self, entry: Entry) -> Assignment:
        if entry.needed:
            self._needed.add(entry.trial)
        weights = str(self._run.weights_of(entry.trial))
        job = replace(self._job, architecture=entry.architecture, seed=entry.seed, save_to=weights)
        if start := self._start_of(entry):
            weights = str(self._run.weights_of(start.trial, start.purpose))
            job = replace(job, start_from=weights, steps_before=start.steps)
        job = self._adapt(replace(job, pretrained=entry.pretrained))
        return Assignment(entry.trial, job, role=entry.role, search_trial=entry.search_trial)

    def _start_of(self, entry: Entry) -> Trial | None:
        """Returns the longest training of the search from whose weights a finalist can go on.

        Further seeds of a network start afresh so that they differ, and so does a training of fixed epochs.
        """
        history = self._run.history
        candidate = None if entry.search_trial is None else history.finished("search").get(entry.search_trial)
        if not candidate or candidate.seed != entry.seed or candidate.folds > 1 or self._job.recipe.epochs:
            return None
        judges = (probe for probe in history.succeeded("probe") if probe.search_trial == candidate.trial)
        kept = (
            trial
            for trial in (candidate, *judges)
            if self._run.weights_of(trial.trial, trial.purpose).exists()
        )
        return max(kept, key=lambda trial: trial.steps, default=None)


def _turn_s(training_s: float, rounds: int, history: History) -> float:
    """An interrupted training has had part of its turn, so turns keep their length as far as time allows."""
    earlier = [order.turn_s for order in history.running("final").values() if order.turn_s]
    return min(*earlier, training_s / (rounds - 1)) if earlier and rounds > 1 else training_s / rounds
