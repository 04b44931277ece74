"""Chooses learning rates, weight decays and augmentation to suit the data and the full training's length.

A short trial sees what regularisation costs, but not what it gains, so the search chooses only among these.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

from hpcnas.architecture import Architecture, Task
from hpcnas.planning.inputs import Measurements, Problem
from hpcnas.planning.plan import Plan
from hpcnas.planning.policy import Policy
from hpcnas.spaces.choices import around

FLIP = "flip(1)"


def shifts(task: Task, policy: Policy) -> list[int]:
    """Returns a slight, a moderate and a strong shift, in pixels."""
    return [round(min(task.shape[:2]) / part) for part in policy.shift_parts]


def with_learning_choices(plan: Plan, problem: Problem, found: Measurements, policy: Policy) -> Plan:
    """Adds to a plan its choices of learning settings, and which of them are safe."""
    recipe, epochs = problem.recipe, plan.expected_epochs or plan.final_epochs
    # An epoch of fewer images has fewer steps in which to forget them.
    doublings = round(math.log2(policy.usual_images / problem.images) / 2)
    is_long = recipe.steps(epochs, problem.images) >= policy.long_steps
    choices: dict[str, list] = {
        "lr": [rate for rate in around(recipe.lr) if rate <= recipe.lr or not is_long],
        "wd": [*around(recipe.wd * 2 ** min(max(doublings, 0), policy.most_decay_doublings))],
    }
    if not problem.plans_augmentation:
        return replace(plan, choices=choices)
    # Each network of a front would need its own comparison, so there nothing is tried that is not safe.
    tries_undecided = epochs >= policy.epochs_for_undecided and not problem.pareto
    usable = found.tolerated | (undecided(plan, problem, found, policy) if tries_undecided else frozenset())
    safe = _augmentation(plan, problem, found, found.tolerated, policy)
    wanted = _augmentation(plan, problem, found, usable, policy)
    if FLIP in found.harmful and epochs >= policy.epochs_for_harmful and not problem.pareto:
        wanted["flip"].append(0.5)  # the network may only have failed to recognise shoes that point left
    limits = {name: max(safe.get(name, [0])) for name in wanted if name not in problem.choices}
    unsafe = {name: limit for name, limit in limits.items() if max(wanted[name]) > limit}
    return replace(plan, choices=choices | wanted, safe=unsafe or None)


def undecided(plan: Plan, problem: Problem, found: Measurements, policy: Policy) -> frozenset[str]:
    """Returns the augmentations that the plan would start from, were they known to keep the labels."""
    if not problem.plans_augmentation:
        return frozenset()
    sizes, warp = shifts(problem.task, policy), f"warp({policy.warp})"
    hoped = frozenset({FLIP, warp, *(f"shift({size})" for size in sizes)}) - found.harmful
    wanted = _augmentation(plan, problem, found, hoped, policy)
    texts = {
        "flip": [FLIP] * any(wanted["flip"]),
        "shift": [f"shift({size})" for size in sizes if 0 < size <= wanted["shift"][0]],
        "warp": [warp] * ("warp" in wanted),
    }
    return (
        frozenset(text for name in texts.keys() - problem.choices for text in texts[name]) - found.tolerated
    )


def without_unsafe_augmentation(network: Architecture, safe: Mapping[str, float] | None) -> Architecture:
    """Returns the network with no augmentation that is stronger than `safe` allows."""
    own = network.learning.chosen()
    weaker = {name: limit for name, limit in (safe or {}).items() if own.get(name, 0) > limit}
    return replace(network, learning=replace(network.learning, **weaker))  # type: ignore[arg-type]


def _augmentation(
    plan: Plan, problem: Problem, found: Measurements, allowed: frozenset[str], policy: Policy
) -> dict[str, list]:
    """Returns the choices of augmentation, given those that are allowed. The search starts from the first."""
    epochs, side = plan.expected_epochs or plan.final_epochs, min(problem.task.shape[:2])
    sizes = [0]
    for size in shifts(problem.task, policy):
        if size and f"shift({size})" not in allowed:
            break
        sizes.append(size)
    level = min(sum(epochs >= least for least in policy.epochs_for_shifts), len(sizes) - 1)
    choices: dict[str, list] = {
        "flip": [0.5 if FLIP in allowed else 0.0],
        "shift": list(dict.fromkeys(sizes[level : level + 2])),
    }
    # A warp pays on data so easy that it is soon learnt by heart, unless its objects are exactly aligned.
    is_easy = found.error < policy.easy_error and epochs >= policy.epochs_for_shifts[0]
    if is_easy and any(sizes[2:3]) and f"warp({policy.warp})" in allowed:
        choices["warp"] = [policy.warp]
    cutout = round(policy.cutout * side)
    if cutout and (FLIP in allowed or any(sizes)) and epochs >= policy.epochs_for_cutout:
        space = problem.space(plan.max_flops)
        most_params = max((space.cost(network).params for network in space.starting_networks()), default=0)
        if most_params >= policy.params_to_memorise * problem.images:
            choices["cutout"] = [cutout]
    return choices
