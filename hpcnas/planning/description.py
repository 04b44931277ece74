"""Puts a plan into words."""

from hpcnas.durations import format_duration
from hpcnas.planning.final_round import FinalRound, trainings_needed
from hpcnas.planning.inputs import Allocation, Problem, Speed
from hpcnas.planning.plan import Plan
from hpcnas.planning.policy import Policy


def describe_search(plan: Plan, problem: Problem, trials: int | None, policy: Policy) -> str:
    """Says when the search ends, and how long and how large its candidates are."""
    ends = [f"{trials} trials"] if trials else []
    ends += [format_duration(plan.search_until_s)] if plan.search_until_s else []
    epochs = plan.search_steps * problem.recipe.batch / problem.images
    first, *later = (f"{epochs * policy.halving_factor**rung:.2f}" for rung in range(plan.rungs))
    return (
        f"until {' or '.join(ends)}; a candidate trains for {first} epochs"
        + (f" in each of {plan.folds} folds" if plan.folds else "")
        + (f" (the best go on to {', then '.join(later)})" if later else "")
        + (f" and has at most {plan.max_flops:,.0f} FLOPs" if plan.max_flops else "")
    )


def describe_plan(plan: Plan, problem: Problem, allocation: Allocation, speed: Speed, policy: Policy) -> str:
    """Says what an allocation would buy, in a few lines."""
    problem = problem.with_folds(plan.folds)
    lines = {"Search": describe_search(plan, problem, allocation.trials, policy)}
    space = problem.space(plan.max_flops, plan.choices)
    for network in space.starting_networks()[:1]:
        cost = space.cost(network)
        lines["First network"] = f"{network} ({cost.params:,} parameters, {cost.flops:,} FLOPs)"
        if plan.search_until_s:
            # Each rung costs a share of its candidates the steps that they have not yet had.
            steps = plan.search_steps * (1 + (plan.rungs - 1) * (1 - 1 / policy.halving_factor))
            candidate_s = steps * problem.recipe.folds * speed.step_s(cost.flops) / policy.training_share
            count = allocation.devices * (plan.search_until_s - allocation.spent_s) / candidate_s
            lines["Candidates"] = f"about {max(min(count, allocation.trials or count), 1):,.0f} of that size"
    needed = trainings_needed(problem, policy)
    at_once = needed if allocation.time_s else allocation.devices
    final_round = FinalRound.on(allocation, at_once, problem.recipe.batch, policy, plan.most_gpus)
    epochs = float(f"{plan.expected_epochs:.3g}")
    lines["Final round"] = (
        f"{max(final_round.parallel, needed, plan.finalists)} of about {epochs:g} epochs, "
        f"{final_round.parallel} at once on {final_round.group_size} of the devices each"
    )
    if choices := {**(plan.choices or {}), **problem.choices}:
        lines["Choices"] = "; ".join(f"{name} {', '.join(map(str, choices[name]))}" for name in choices)
    return "\n".join(f"{title:<15}{text}" for title, text in lines.items())
