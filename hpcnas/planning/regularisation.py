"""Chooses learning rates, weight decays and augmentation to suit the data and the full training's length.

A short trial sees what regularisation costs, but not what it gains, so the search chooses only among these.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from hpcnas.architecture import Architecture, Task
from hpcnas.architecture.geometry import MAX_WINDOW
from hpcnas.planning.inputs import Measurements, Problem
from hpcnas.planning.plan import Plan
from hpcnas.planning.policy import Policy
from hpcnas.spaces.choices import around

FLIP, VFLIP = "flip(1)", "vflip(1)"


def shifts(task: Task, policy: Policy) -> list[int]:
    """Returns a slight, a moderate and a strong shift, in pixels."""
    side = min((side for side in task.shape[:2] if side > 1), default=1)  # a signal has only one
    return [min(round(side / part), MAX_WINDOW) for part in policy.shift_parts]


def first_tried(task: Task, policy: Policy) -> tuple[str, ...]:
    """Returns the augmentations that the probe judges. A warp is left for later: it must be compiled."""
    return FLIP, *(f"shift({size})" for size in dict.fromkeys(filter(None, shifts(task, policy))))


def warp_text(policy: Policy) -> str:
    return f"warp({policy.warp})"


def with_learning_choices(plan: Plan, problem: Problem, found: Measurements, policy: Policy) -> Plan:
    """Adds to a plan the learning settings that its candidates choose from."""
    recipe, epochs = problem.recipe, plan.likely_epochs
    # An epoch of fewer images has fewer steps in which to forget them.
    doublings = round(math.log2(policy.usual_images / problem.images) / 2)
    is_long = recipe.steps(epochs, problem.images) >= policy.long_steps
    choices: dict[str, list] = {
        "lr": [rate for rate in around(recipe.lr) if rate <= recipe.lr or not is_long],
        "wd": [*around(recipe.wd * 2 ** min(max(doublings, 0), policy.most_decay_doublings))],
    }
    if not problem.plans_augmentation:
        return replace(plan, choices=choices)
    choices |= _augmentation(plan, problem, found, found.tolerated, policy)
    is_harmful = FLIP not in found.tolerated | found.undecided
    if is_harmful and epochs >= policy.epochs_for_harmful and not problem.pareto:
        choices["flip"].append(0.5)  # the network may only have failed to recognise shoes that point left
    return replace(plan, choices=choices)


@dataclass(frozen=True)
class FinalAugmentation:
    """Says how the finalists are augmented. Both mappings go from a word, such as "shift", to a strength."""

    least: Mapping[str, float] = field(default_factory=dict)
    safe: Mapping[str, float] = field(default_factory=dict)  # the most that is known to keep the labels
    flips_at_test_time: bool = False  # if the network trains with flips

    def added_to(self, network: Architecture) -> Architecture:
        """Returns the network with each augmentation at least as strong as planned."""
        own = network.learning.chosen()
        return self._with(
            network, {name: least for name, least in self.least.items() if own.get(name, 0) < least}
        )

    def without_unsafe(self, network: Architecture) -> Architecture:
        """Returns the network with no augmentation that might change labels."""
        own = network.learning.chosen()
        return self._with(
            network, {name: most for name, most in self.safe.items() if own.get(name, 0) > most}
        )

    def _with(self, network: Architecture, settings: Mapping[str, Any]) -> Architecture:
        learning = replace(network.learning, **settings)
        if self.flips_at_test_time:
            learning = replace(learning, tta=2 if learning.flip == 0.5 else None)
        return replace(network, learning=learning)


def final_augmentation(
    plan: Plan, problem: Problem, found: Measurements, policy: Policy
) -> FinalAugmentation:
    """Plans the finalists' augmentation, from all that has been judged by the end of the search."""
    flips = problem.space_type.takes_choices and not problem.prediction_cost_matters
    if not problem.plans_augmentation:
        return FinalAugmentation(flips_at_test_time=flips)
    # Each network of a front would need its own comparison, so there nothing is tried that is not safe.
    epochs = plan.likely_epochs
    tries_undecided = epochs >= policy.epochs_for_undecided and not problem.pareto
    usable = found.tolerated | found.undecided if tries_undecided else found.tolerated
    sizes = {text for text in first_tried(problem.task, policy) if text != FLIP}
    if sizes & found.tolerated:  # a larger shift would not repay the second training
        usable -= sizes - found.tolerated
    wanted, safe = (_augmentation(plan, problem, found, known, policy) for known in (usable, found.tolerated))
    if epochs >= policy.epochs_for_mixup and _memorises(plan, problem, policy.params_for_mixup):
        wanted["mixup"] = safe["mixup"] = [policy.mixup]  # it blends the labels too, so it is always safe
    names = wanted.keys() - problem.choices
    return FinalAugmentation(
        {name: wanted[name][0] for name in names}, {name: max(safe.get(name, [0])) for name in names}, flips
    )


def needs_judging(plan: Plan, problem: Problem, found: Measurements, policy: Policy) -> bool:
    """Says whether the finalists would get more augmentation, were all that is undecided known to be safe."""
    if not problem.plans_augmentation:
        return False
    at_best = _augmentation(
        plan, problem, found, found.tolerated | found.undecided | found.unconfirmed, policy
    )
    safe = _augmentation(plan, problem, found, found.tolerated, policy)
    return any(at_best[name][0] > safe.get(name, [0])[0] for name in at_best.keys() - problem.choices)


def _augmentation(
    plan: Plan, problem: Problem, found: Measurements, allowed: frozenset[str], policy: Policy
) -> dict[str, list]:
    """Returns the choices of augmentation, given those that are allowed. The search starts from the first."""
    epochs, side = plan.likely_epochs, min(problem.task.shape[:2])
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
    if is_easy and any(sizes[2:3]) and warp_text(policy) in allowed:
        choices["warp"] = [policy.warp]
    if VFLIP in allowed and epochs >= policy.epochs_for_vflip:
        choices["vflip"] = [0.5]
    cutout = round(policy.cutout * side)
    is_long = epochs >= policy.epochs_for_cutout
    # If no shift keeps the labels, each pixel may count, and so none may be erased.
    if cutout and any(sizes) and is_long and _memorises(plan, problem, policy.params_to_memorise):
        choices["cutout"] = [cutout]
    return choices


def _memorises(plan: Plan, problem: Problem, params_an_image: float) -> bool:
    """Tells whether the first starting network has this many parameters for each training image."""
    space = problem.space(plan.max_flops)
    return any(
        space.cost(network).params >= params_an_image * problem.images
        for network in space.starting_networks()[:1]
    )
