"""Turns measurements, a budget and a policy into a plan."""

import math
from dataclasses import replace

from hpcnas.planning.final_round import FinalRound, gpu_group_sizes, trainings_needed
from hpcnas.planning.inputs import Allocation, Measurements, Problem
from hpcnas.planning.plan import Plan
from hpcnas.planning.policy import Policy
from hpcnas.planning.regularisation import with_learning_choices
from hpcnas.planning.sizing import Sizing, is_brief
from hpcnas.spaces.default import usual_flops


def make_plan(
    problem: Problem, allocation: Allocation, found: Measurements, policy: Policy, earlier: Plan | None = None
) -> Plan:
    """Plans a search. `earlier` is the plan of the budget that this one extends, if any."""
    recipe = problem.recipe
    steps = recipe.steps(recipe.search_epochs, problem.images) if recipe.search_epochs else None
    steps = earlier.search_steps if earlier else steps  # a run's fitnesses must all compare
    if earlier:
        problem = replace(problem.with_folds(earlier.folds), can_cross_validate=False)
    plan = _sized(problem, allocation, found, policy, steps)
    if problem.space_type.takes_choices:
        plan = _with_resolutions(
            with_learning_choices(plan, problem, found, policy), problem, policy, earlier
        )
    if earlier:  # new candidates must be able to climb as high as the old
        plan = replace(plan, rungs=max(plan.rungs, earlier.rungs), folds=earlier.folds)
    if earlier and problem.space_type.sizable:  # its earlier candidates stay in its space
        limits = (limit or usual_flops(problem.task) for limit in (plan.max_flops, earlier.max_flops))
        plan = replace(plan, max_flops=max(limits))
    return plan


def margin_for_replacing_first(plan: Plan, problem: Problem, policy: Policy) -> float:
    """Returns the ratio of odds by which a candidate must lead the first starting network, to replace it.

    It is 0 unless the search is brief.
    """
    is_needed = problem.space_type.sizable and not problem.pareto and is_brief(plan, problem, policy)
    return policy.brief_lead if is_needed else 0


def _with_resolutions(plan: Plan, problem: Problem, policy: Policy, earlier: Plan | None) -> Plan:
    """Lets large networks see more pixels than usual, if the images have more."""
    growth = max((plan.max_flops or 0) / policy.usual_resolution_flops, 1) ** policy.resolution_growth
    resolutions = problem.resolutions(growth)
    if earlier:  # its candidates stay in the space
        resolutions += (earlier.choices or {}).get("resolution", problem.resolutions())
    if not resolutions:
        return plan
    return replace(plan, choices={**(plan.choices or {}), "resolution": [*dict.fromkeys(resolutions)]})


def _sized(
    problem: Problem, allocation: Allocation, found: Measurements, policy: Policy, steps: int | None
) -> Plan:
    recipe = problem.recipe
    if problem.needs_speed and found.speed and allocation.time_s:
        needed, plans = trainings_needed(problem, policy), []
        all_gpus = allocation.devices if allocation.on_gpus else 1
        for gpus in gpu_group_sizes(all_gpus, recipe.batch, math.inf, policy):
            final_round = FinalRound.on(allocation, needed, recipe.batch, policy, gpus)
            plan = Sizing(problem, allocation, found.speed, final_round, steps).plan()
            if gpus in gpu_group_sizes(allocation.devices, recipe.batch, plan.max_flops or 0, policy):
                plans.append(replace(plan, most_gpus=gpus))
        # GPUs share a training only where that buys a larger network: apart, they train more finalists.
        return max(plans, key=lambda plan: plan.max_flops or 0)
    epochs = recipe.full_epochs(problem.images)
    until_s = allocation.time_s and allocation.spent_s + policy.unsized_search_share * allocation.left_s
    steps = steps or max(recipe.steps(1, problem.images), policy.least_steps)
    return Plan(problem.limits.flops, steps, until_s, epochs, expected_epochs=epochs)
