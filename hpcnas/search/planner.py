"""Turns a budget into a plan, from what a probe finds out about the devices and the data."""

from hpcnas.search.coordinator import Coordinator
from hpcnas.search.plan import LEAST_STEPS, PAPERS_SHARE, Plan, space_for
from hpcnas.search.probing import Findings, probe
from hpcnas.search.regularising import learning_choices
from hpcnas.search.settings import Settings
from hpcnas.search.sizing import Sizing
from hpcnas.spaces.default import usual_flops


def make_plan(coordinator: Coordinator, settings: Settings, images: int, stops_early: bool) -> Plan:
    """`images` is the number that a candidate trains on. Without a time budget this reads no clock."""
    recipe, history, task = settings.full_recipe(), coordinator.run.history, coordinator.task
    own_space = settings.space == "default"
    augmenting = own_space and not {"flip", "shift"} <= settings.choices.keys()
    sizing = settings.time and (own_space or not (recipe.search_epochs and recipe.epochs))
    found = probe(coordinator, recipe, settings.time, augmenting) if augmenting or sizing else Findings()

    earlier = Plan.of(history) if history.budget else None
    steps = recipe.steps(recipe.search_epochs, images) if recipe.search_epochs else None
    steps = earlier.search_steps if earlier else steps  # a run's fitnesses must all compare
    left_s = max((settings.time or 0) - coordinator.now(), 0)
    if sizing and found.speed and left_s:
        laddered = stops_early and not (recipe.search_epochs or recipe.folds > 1 or settings.pareto)
        plan, epochs = Sizing(coordinator, settings, images, found.speed, left_s, steps).plan(laddered)
    else:
        epochs = recipe.full_epochs(images)
        until_s = settings.time and coordinator.now() + PAPERS_SHARE * left_s
        plan = Plan(settings.max_flops, steps or max(recipe.steps(1, images), LEAST_STEPS), until_s, epochs)

    if own_space:
        space = space_for(settings, task, plan.max_flops)
        plan = plan._replace(choices=learning_choices(recipe, space, images, epochs, found))
    if earlier:  # new candidates must be able to climb as high as the old
        plan = plan._replace(rungs=max(plan.rungs, earlier.rungs))
    if earlier and own_space:  # its earlier candidates stay in its space
        plan = plan._replace(max_flops=max(each.max_flops or usual_flops(task) for each in (plan, earlier)))
    return plan
