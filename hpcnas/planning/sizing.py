"""Fits the candidates, their trainings and the final round into a time, at a given speed."""

import math
from dataclasses import replace

from hpcnas.planning.final_round import FinalRound
from hpcnas.planning.inputs import Allocation, Problem, Speed
from hpcnas.planning.plan import Plan
from hpcnas.planning.policy import Policy
from hpcnas.spaces.default import least_flops, usual_flops


def is_brief(plan: Plan, problem: Problem, policy: Policy) -> bool:
    """Says whether the search's trainings are so short that a small lead says nothing about a full one."""
    longest = plan.search_steps * policy.halving_factor ** (plan.rungs - 1)
    final_steps = problem.recipe.steps(plan.likely_epochs, problem.images)
    return longest < min(max(policy.brief_share * final_steps, policy.brief_steps), policy.ample_steps)


class Sizing:
    def __init__(
        self,
        problem: Problem,
        allocation: Allocation,
        speed: Speed,
        final_round: FinalRound,
        steps: int | None,
    ) -> None:
        """`steps` are a candidate's, if the user or an earlier budget has fixed them."""
        self._problem, self._allocation, self._speed, self._steps = problem, allocation, speed, steps
        self._recipe, self._final_round = problem.recipe, final_round
        self._policy: Policy = final_round.policy
        self._usual = usual_flops(problem.usual_task)
        recipe = self._recipe
        self._halves = problem.stops_early and not (recipe.search_epochs or recipe.folds > 1)
        self._families = 1 + len(problem.space().other_families()) if self._halves else 1

    def plan(self) -> Plan:
        """Plans the largest networks that can be both searched among and trained fully.

        A search that could not tell close relatives apart only looks for other families, and ends sooner
        unless it finds one.
        """
        problem, policy = self._problem, self._policy
        limit = min(self._largest_flops(), problem.limits.flops or math.inf)
        plan = self._plan(limit, policy.most_search_share)
        is_noisy = problem.has_few_val_images and not plan.folds
        seeks_one_new_network = self._halves and not (problem.pareto or problem.has_backbones)
        if seeks_one_new_network and (is_noisy or is_brief(plan, problem, policy)):
            brief = self._plan(limit, policy.brief_search_share)
            is_shorter = (brief.search_until_s or 0) < (plan.search_until_s or 0)
            may_go_on = is_shorter and not is_noisy and brief.finalists == plan.finalists
            return replace(brief, longer_search_until_s=plan.search_until_s if may_go_on else None)
        return plan

    def _plan(self, limit: float, most_share: float) -> Plan:
        """Plans for this limit on FLOPs. The search exceeds `most_share` only for what it must do."""
        problem, policy, recipe, left_s = self._problem, self._policy, self._recipe, self._allocation.left_s
        most_epochs = recipe.epochs or max(
            policy.spare_epochs * self._epochs_for(limit), recipe.full_epochs(problem.images)
        )
        max_flops, flops, search_s = problem.limits.flops, limit, policy.unsized_search_share * left_s
        finalists = 0
        if problem.space_type.sizable:
            max_flops, flops = limit, self._starting_flops(limit)
            search_s = min(self._search_s(flops, most_share), policy.most_search_share * left_s)
            # Time that one round of finalists could not use goes to further rounds, and then to the search.
            epoch_s = self._epoch_s(limit if recipe.epochs else flops)
            round_s = policy.finalist_slack * most_epochs * epoch_s + self._final_round.overhead_s()
            rounds = self._rounds((left_s - search_s) / round_s)
            search_s = max(search_s, left_s - rounds * round_s)
            finalists = rounds * self._final_round.parallel if rounds > 1 else 0
        epochs = min(most_epochs, (left_s - search_s) / self._epoch_s(flops))
        steps_a_device, until_s = search_s / self._speed.step_s(flops), self._allocation.spent_s + search_s
        full_steps = self._steps or recipe.steps(self._epochs_for(flops), problem.images)
        plan = Plan(max_flops, full_steps, until_s, most_epochs, expected_epochs=epochs, finalists=finalists)
        if self._can_cross_validate(steps_a_device, full_steps):
            return replace(plan, folds=policy.folds)
        steps, rungs = self._rungs(steps_a_device, epochs)
        plan = replace(plan, search_steps=self._steps or steps, rungs=rungs, step_s=self._speed.step_s(flops))
        if not self._families_s(flops):
            return plan
        if rungs == 1:  # a family that leads needs a second rung on which to prove it
            first = max(steps // policy.halving_factor, policy.least_steps)
            plan = replace(plan, rungs=2, search_steps=self._steps or first)
        latest_s = max(self._allocation.spent_s + policy.families_share * left_s, until_s)
        families = min(1 + len(problem.space(max_flops).other_families()), self._families_compared(flops))
        return replace(plan, families=families, families_until_s=latest_s)

    def _rounds(self, affordable: float) -> int:
        """Counts the rounds of finalists. More than one are trained only to fill an ensemble."""
        if self._recipe.epochs or self._final_round.needed > 1 or self._problem.has_backbones:
            return 1
        wanted = math.ceil(self._policy.ensemble_members / self._final_round.parallel)
        return max(min(math.floor(affordable), wanted), 1)

    def _can_cross_validate(self, steps_a_device: float, full_steps: int) -> bool:
        """Says whether enough candidates could be trained fully in every fold."""
        policy, allocation = self._policy, self._allocation
        a_device = policy.training_share * steps_a_device / (policy.folds * full_steps)
        return (
            self._problem.can_cross_validate
            and a_device >= policy.least_rounds * allocation.slots
            and a_device * allocation.devices >= max(policy.least_cross_validated, allocation.trials or 0)
        )

    def _families_compared(self, flops: float) -> int:
        """Counts the families, the first included, whose brief trainings fit in their share of the time."""
        turns = math.floor(self._policy.families_share * self._allocation.left_s / self._brief_s(flops))
        return min(self._families, turns * self._allocation.devices)

    def _families_s(self, flops: float) -> float:
        """Returns the time for comparing families, or 0 if the budget is too short for most of them."""
        count = self._families_compared(flops)
        is_worthwhile = count > max(self._families / 2, 1)
        return math.ceil(count / self._allocation.devices) * self._brief_s(flops) * is_worthwhile

    def _brief_s(self, flops: float) -> float:
        return self._speed.start_s + (self._steps or self._policy.least_steps) * self._speed.step_s(flops)

    def _largest_flops(self) -> float:
        policy = self._policy
        least = max(self._usual * policy.least_size, least_flops(self._problem.usual_task))
        scale = self._allocation.devices * self._problem.images / policy.usual_images
        most = self._usual * policy.most_size * scale**policy.most_size_growth
        count = math.floor(math.log(most / least, policy.size_step)) + 1
        limits = [least * policy.size_step**power for power in range(count)]
        fitting = (
            flops
            for flops in limits
            if self._search_s(flops, policy.most_search_share)
            + self._epochs_for(flops) * self._epoch_s(flops)
            <= self._allocation.left_s
        )
        return max(fitting, default=limits[0])

    def _starting_flops(self, limit: float) -> float:
        """Returns the FLOPs that the first network really has, since other limits may bind first."""
        space = self._problem.space(limit)
        return next((space.cost(network).flops for network in space.starting_networks()), limit)

    def _epochs_for(self, flops: float) -> float:
        """Returns the epochs that a network deserves: more if it is larger, or if the images are fewer."""
        policy = self._policy
        by_size = policy.usual_epochs * (flops / self._usual) ** policy.epochs_growth
        epochs = by_size * math.sqrt(policy.usual_images / self._problem.images)
        most = min(max(by_size, policy.most_epochs_for_few_images), policy.most_epochs)
        return self._recipe.epochs or min(max(epochs, policy.least_epochs), most)

    def _epoch_s(self, flops: float) -> float:
        """Returns the final round's seconds for each epoch of a finalist."""
        return (
            self._recipe.steps(1, self._problem.images) * self._speed.step_s(flops) / self._final_round.speed
        )

    def _search_s(self, flops: float, most_share: float) -> float:
        """Returns the search's time, which is short while a longer final training would still gain much."""
        policy, allocation, left_s = self._policy, self._allocation, self._allocation.left_s
        # Further devices make each second of search more useful, but a finalist still misses that second.
        group = self._final_round.group_size
        devices = group * (allocation.devices / group) ** policy.search_share_growth
        epochs_in_all = left_s * devices / self._epoch_s(self._usual) / self._final_round.speed
        share = math.sqrt(epochs_in_all / policy.epochs_for_all_search)
        share = min(max(share, policy.least_search_share), most_share)
        steps = (self._steps or policy.least_steps) * self._recipe.folds
        candidate_s = steps * self._speed.step_s(flops) / policy.training_share
        # --trials may be only a generous upper limit, which must not shrink the networks to nothing.
        asked_s = min(
            (allocation.trials or 0) / allocation.devices * candidate_s, policy.most_search_share * left_s
        )
        rounds = min(policy.least_rounds, math.ceil(policy.least_candidates / allocation.devices))
        return max(share * left_s, rounds * candidate_s, asked_s, self._families_s(flops))

    def _rungs(self, steps_a_device: float, final_epochs: float) -> tuple[int, int]:
        """Returns the first rung's steps and the rungs. A longer search gets more and longer candidates."""
        problem, policy, recipe, devices = self._problem, self._policy, self._recipe, self._allocation.devices
        factor, least = policy.halving_factor, policy.least_steps
        in_all = policy.training_share * steps_a_device * devices / recipe.folds
        candidates = self._allocation.trials or max(
            math.sqrt(in_all) / policy.steps_a_candidate_root, policy.candidates_a_device * devices
        )
        even, longest = (
            in_all / candidates,
            recipe.steps(policy.longest_candidate * final_epochs, problem.images),
        )
        of_a_slot = in_all / devices / self._allocation.slots
        top = min(longest, policy.top_rung_of_a_device * of_a_slot, policy.top_rung_of_all * in_all)
        first = self._steps or max(min(policy.first_rung_share * even, top / factor**2), least)
        rungs = min(
            1 + math.floor(math.log(max(top / first, 1), factor) + policy.rung_rounding), policy.most_rungs
        )
        if not self._halves or rungs == 1:
            return max(round(min(even, longest)), least), 1
        return max(round(min(top / factor ** (rungs - 1), even)), least), rungs
