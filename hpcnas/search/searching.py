"""The search itself: the phase in which a strategy proposes candidates, and the best of them train on."""

import math
from collections.abc import Iterable
from dataclasses import replace

from hpcnas.architecture import parse
from hpcnas.cluster.protocol import Key
from hpcnas.errors import UserError
from hpcnas.runs.history import Record
from hpcnas.search.coordinator import Coordinator
from hpcnas.search.ladder import FACTOR, Ladder
from hpcnas.search.phase import Phase, Trial
from hpcnas.search.plan import Plan
from hpcnas.search.settings import Settings
from hpcnas.strategies import Evaluation, Strategy
from hpcnas.training.job import Job

_HOPELESS_AFTER = 12  # failures, without any success
_LATE_S = 6.0  # for a worker to end a candidate that overruns, and say so
_GRACE = 0.1  # the share of the final round's time that candidates under way may take to finish
_LEAST_WAITING = 32


class Searching(Phase):
    def __init__(
        self, coordinator: Coordinator, strategy: Strategy, job: Job, settings: Settings, plan: Plan
    ) -> None:
        """`job` is every new candidate's, but for its architecture."""
        self._coordinator, self._strategy, self._job = coordinator, strategy, job
        self._run, self._history = coordinator.run, coordinator.run.history
        self._until, self._rungs = plan.search_until_s, plan.rungs
        self._give_up_at = None
        if self._until and settings.time:
            self._give_up_at = self._until + _GRACE * (settings.time - self._until)
            self.wait_until = self._give_up_at + _LATE_S
        history, finished = self._history, self._history.finished("search").values()
        self._next = history.next_number("search")
        self._left = settings.trials - history.candidates() if settings.trials else None
        self._any_success, self._usual_s = False, 0.0
        self._earlier_failures = len(finished)  # their cause may have been mended since
        self._interrupted = sorted(history.running("search").values(), key=lambda record: record["trial"])
        self._ladder = Ladder(plan.rungs, max(_LEAST_WAITING, coordinator.devices))
        continued = {each["continues"] for each in (*finished, *self._interrupted)}
        for record in finished:
            self._ladder.add(record, record["trial"] in continued)
        for evaluations in history.warm_start.values():
            strategy.tell([Evaluation(parse(text), fitness, rung=-1) for text, fitness in evaluations])
        if finished:
            self._learn(finished)
        for record in self._interrupted:
            if not record["rung"]:
                strategy.expect(parse(record["architecture"]))

    def ask(self, count: int, now: float) -> list[Trial]:
        if self._until and (self._hopeless() or now + self._usual_s / 2 > self._until):
            return []
        again, self._interrupted = self._interrupted[:count], self._interrupted[count:]
        earlier = self._history.finished("search")
        trials = [
            self._trial(each["trial"], each["architecture"], earlier.get(each["continues"])) for each in again
        ]
        wanted: list[tuple[str, Record | None]] = []
        while len(trials) + len(wanted) < count and (leader := self._to_continue(now)):
            self._ladder.take(leader)
            wanted.append((leader["architecture"], leader))
        room = min(count - len(trials) - len(wanted), count if self._left is None else self._left)
        fresh = self._strategy.ask(room) if room > 0 else []
        self._left = self._left and self._left - len(fresh)
        for architecture, earlier_part in [*wanted, *((str(each), None) for each in fresh)]:
            trials.append(self._trial(self._next, architecture, earlier_part))
            self._next += 1
        return trials

    def under_way(self) -> None:
        if self._history.running("search"):
            self._strategy.warm_up()

    def tell(self, records: list[Record]) -> None:
        self._learn(records)
        for record in records:
            for number in (record["continues"], *(each["trial"] for each in self._ladder.add(record))):
                if number is not None:
                    self._run.weights_of(number, "search").unlink(missing_ok=True)
        last = records[-1]
        if self._hopeless() and last["status"] != "out_of_time":
            raise UserError(f"every candidate has failed; the last was {last['status']}: {last['message']}")

    def _to_continue(self, now: float) -> Record | None:
        """Once a new candidate could no longer catch up, a rung's leader goes on whatever its place."""
        left_s = self._until - now if self._until else math.inf
        closing = left_s < (1 + FACTOR) * self._usual_s
        for leader, earned in self._ladder.leaders():
            needed_s = self._usual_s * (FACTOR - 1) * FACTOR ** leader["rung"]
            if (earned or closing) and 0.75 * needed_s < left_s:
                return leader
        return None

    def _learn(self, records: Iterable[Record]) -> None:
        evaluations = []
        for record in records:
            # That the search ended first says nothing against a network that has done well so far.
            if not (record["rung"] and record["status"] == "out_of_time"):
                evaluations.append(
                    Evaluation(parse(record["architecture"]), record["fitness"], record["rung"])
                )
            if record["status"] == "ok" and not record["rung"]:
                took_s = record["finished_s"] - record["started_s"]
                self._usual_s += (took_s - self._usual_s) * (0.2 if self._any_success else 1)
                self._any_success = True
        self._strategy.tell(evaluations)

    def _hopeless(self) -> bool:
        failures = len(self._history.finished("search")) - self._earlier_failures
        return not self._any_success and failures >= _HOPELESS_AFTER + len(self._coordinator.workers)

    def _trial(self, number: int, architecture: str, earlier: Record | None) -> Trial:
        """`earlier` is the trial whose training it continues."""
        rung = earlier["rung"] + 1 if earlier else 0
        job = replace(self._job, architecture=architecture, steps=self._job.steps * FACTOR**rung)
        # A finished run has pruned its weights, so after an extension the training starts over.
        if earlier and (start := self._run.weights_of(earlier["trial"], "search")).exists():
            job = replace(
                job, start=str(start), steps_before=earlier["steps"], steps=job.steps - earlier["steps"]
            )
        if rung + 1 < self._rungs:
            job = replace(job, keep=str(self._run.weights_of(number, "search")))
        notes = {"rung": rung, "continues": earlier and earlier["trial"]}
        return Trial(Key("search", number), job, self._give_up_at, notes=notes)
