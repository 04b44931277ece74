"""The phase in which a strategy proposes candidates, and the best of them train on."""

import math
from collections.abc import Iterable
from dataclasses import replace

from hpcnas.architecture import parse
from hpcnas.engine.coordinator import Coordinator
from hpcnas.engine.equal_seconds import EqualSeconds, step_times_compare
from hpcnas.engine.families import FamilyComparison
from hpcnas.engine.phase import Assignment, Phase
from hpcnas.engine.successive_halving import FrontHalving, SuccessiveHalving
from hpcnas.errors import UserError
from hpcnas.planning.plan import Plan
from hpcnas.planning.policy import Policy
from hpcnas.runs.events import Trial
from hpcnas.strategies import Evaluation, Strategy
from hpcnas.training.job import CandidateJob

_HOPELESS_AFTER = 12  # failures, without any success
_LATE_S = 6.0  # for a worker to end a candidate that overruns, and say so
_GRACE = 0.1  # the share of the final round's time that candidates under way may take to finish
_LEAST_WAITING = 32


class SearchPhase(Phase):
    """Hands out candidates, and keeps the weights of the fittest and of those that may train on."""

    def __init__(
        self, coordinator: Coordinator, strategy: Strategy, job: CandidateJob, plan: Plan, policy: Policy
    ) -> None:
        """`job` is every new candidate's, but for its architecture."""
        self._coordinator, self._strategy, self._job = coordinator, strategy, job
        self._run, self._history = coordinator.run, coordinator.run.history
        self._until, self._rungs, self._factor = plan.search_until_s, plan.rungs, policy.halving_factor
        history, budget, finished = (
            self._history,
            self._history.budget,
            self._history.finished("search").values(),
        )
        assert budget
        self._starting = [str(network) for network in strategy.space.starting_networks()]
        self._numbers = {
            order.architecture: order.trial for order in history.begun("search") if not order.rung
        }
        self._families_until = plan.families_until_s or 0
        second_rung_until = policy.second_rung_share * (budget.time or 0) if plan.families else 0
        self._rivals_until = max(self._families_until, second_rung_until)
        self._comparison_deadline_s: float | None = None
        if self._until and budget.time:
            give_up_at = max(self._until + _GRACE * (budget.time - self._until), self._rivals_until)
            comparison_s = policy.comparison_share * budget.time if plan.families else 0
            self._comparison_deadline_s = max(give_up_at, comparison_s)
            self._job = replace(job, deadline_s=give_up_at)
            self.wait_until = self._comparison_deadline_s + _LATE_S
        self._next = history.next_number("search")
        self._left = max(budget.trials - history.candidates(), 0) if budget.trials else None
        self._any_success, self._usual_s, self._proposed = False, 0.0, 0
        by_seconds = self._until and step_times_compare(coordinator.workers.values())
        compared = self._starting[: plan.families or 1] if plan.rungs > 1 else []
        self._equal_seconds = EqualSeconds(
            compared if by_seconds else [], plan.step_s, strategy.space, policy
        )
        self._earlier_failures = len(finished)  # their cause may have been mended since
        self._interrupted = sorted(history.running("search").values(), key=lambda order: order.trial)
        self._fittest = self._run.fittest_kept_candidate()
        self._fittest_is_spent = False  # whether its weights are kept only because it is the fittest
        schedule = plan.rungs, self._factor, max(_LEAST_WAITING, coordinator.devices)
        self._halving = (
            FrontHalving(*schedule, strategy.space.size)
            if strategy.seeks_front
            else SuccessiveHalving(*schedule)
        )
        self._families = FamilyComparison(compared, strategy, self._halving, policy.rival_lead)
        self._families.top_rung = max((order.rung for order in history.begun("search")), default=0)
        promoted = {order.continues for order in history.begun("search")}
        for trial in finished:
            self._halving.add(trial, trial.trial in promoted)
        for evaluations in history.warm_start.values():
            strategy.tell([Evaluation(parse(text), fitness, rung=-1) for text, fitness in evaluations])
        if finished:
            self._learn(finished)
        for order in self._interrupted:
            if not order.rung:
                strategy.expect(parse(order.architecture))

    def ask(self, count: int, now: float) -> list[Assignment]:
        is_over = bool(self._until and now + self._usual_s / 2 > self._until)
        is_late = is_over and now + self._usual_s > self._rivals_until and not self._families.is_half_done()
        if is_late or (self._until and self._is_hopeless()):
            return []
        has_had_its_turn = self._proposed >= len(self._families.networks)  # a user's strategy may skip them
        if has_had_its_turn or (is_over and now + self._usual_s > self._families_until):
            self._families.begin_no_more()
        again, self._interrupted = self._interrupted[:count], self._interrupted[count:]
        jobs = [
            self._assign(order.trial, order.architecture, order.rung, order.continues, order.parent)
            for order in again
        ]
        while len(jobs) < count and (leader := self._to_promote(now, is_over)):
            self._halving.promote(leader)
            self._families.top_rung = max(leader.rung + 1, self._families.top_rung)
            jobs.append(
                self._assign(self._next, leader.architecture, leader.rung + 1, leader.trial, leader.parent)
            )
            self._next += 1
        room = min(count - len(jobs), count if self._left is None else self._left)
        room = min(room, self._families.not_begun()) if is_over else room
        fresh = self._strategy.ask(room) if room > 0 else []
        self._left, self._proposed = self._left and self._left - len(fresh), self._proposed + len(fresh)
        for network in fresh:
            parent = self._numbers.get(str(self._strategy.parent_of(network)))
            jobs.append(self._assign(self._next, str(network), 0, None, parent))
            self._numbers[str(network)] = self._next
            self._next += 1
        return jobs

    def under_way(self) -> None:
        if self._history.running("search"):
            self._strategy.warm_up()

    def tell(self, trials: list[Trial]) -> None:
        self._learn(trials)
        for trial in trials:
            if trial.status == "ok" and (not self._fittest or trial.score > self._fittest.score):
                if self._fittest and self._fittest_is_spent:
                    self._run.drop_weights(self._fittest.trial)
                self._fittest, self._fittest_is_spent = trial, False
            spent = [old for old in self._halving.add(trial) if not self._is_first(old.architecture)]
            is_needed = trial.status != "ok" and self._is_first(trial.architecture)
            for number in (None if is_needed else trial.continues, *(old.trial for old in spent)):
                if self._fittest and number == self._fittest.trial:
                    self._fittest_is_spent = True
                elif number is not None:
                    self._run.drop_weights(number)
        last = trials[-1]
        if self._is_hopeless() and last.status != "out_of_time":
            raise UserError(f"every candidate has failed; the last was {last.status}: {last.message}")

    def _to_promote(self, now: float, is_over: bool) -> Trial | None:
        """Returns the trial that should train on next. The comparison of families goes before all else."""
        if self._families.is_on_first_rung(self._history.running("search").values()):
            return None
        return self._families.to_promote() or (None if is_over else self._by_merit(now))

    def _by_merit(self, now: float) -> Trial | None:
        """Returns a leader that has earned promotion, or any once no new candidate could catch up."""
        left_s = self._until - now if self._until else math.inf
        closing = left_s < (1 + self._factor) * self._usual_s
        for leader, earned in self._halving.leaders():
            needed_s = self._usual_s * (self._factor - 1) * self._factor**leader.rung
            if (earned or closing) and 0.75 * needed_s < left_s:
                return leader
        return None

    def _learn(self, trials: Iterable[Trial]) -> None:
        evaluations = []
        for trial in trials:
            # That the search ended first says nothing against a network that has done well so far.
            if not (trial.rung and trial.status == "out_of_time"):
                evaluations.append(Evaluation(parse(trial.architecture), trial.fitness, trial.rung))
            self._equal_seconds.note(trial)
            if trial.status == "ok" and not trial.rung:
                took_s = trial.finished_s - trial.started_s
                self._usual_s += (took_s - self._usual_s) * (0.2 if self._any_success else 1)
                self._any_success = True
        self._strategy.tell(evaluations)

    def _is_first(self, architecture: str) -> bool:
        """Tells the first starting network, which may be the finalist even if others score higher."""
        return architecture in self._starting[:1]

    def _is_hopeless(self) -> bool:
        failures = len(self._history.finished("search")) - self._earlier_failures
        return not self._any_success and failures >= _HOPELESS_AFTER + len(self._coordinator.workers)

    def _assign(
        self, number: int, architecture: str, rung: int, continues: int | None, parent: int | None
    ) -> Assignment:
        steps, start_from, steps_before = self._job.steps * self._factor**rung, None, 0
        earlier = None if continues is None else self._history.finished("search").get(continues)
        # A finished run has pruned its weights, so after an extension the training starts over.
        if earlier and (weights := self._run.weights_of(earlier.trial, "search")).exists():
            start_from, steps_before, steps = str(weights), earlier.steps, steps - steps // self._factor
        is_last = rung + 1 >= self._rungs and not self._is_first(architecture)
        job = replace(
            self._job,
            architecture=architecture,
            steps=steps,
            start_from=start_from,
            steps_before=steps_before,
            save_to=str(self._run.weights_of(number, "search")),
            save_above=self._fittest.score if self._fittest and is_last else -1.0,
        )
        if rung == 1 and architecture in self._families.networks:  # half a comparison would be of no use
            job = replace(job, deadline_s=self._comparison_deadline_s)
        job = self._equal_seconds.applied_to(job)
        return Assignment(
            number, job, rung, continues, parent=parent, is_starting=architecture in self._starting
        )
