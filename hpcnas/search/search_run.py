"""A search from start to end. Each step first asks the journal whether an earlier job has done it."""

import time
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from random import Random

from threadpoolctl import threadpool_limits

from hpcnas import strategies
from hpcnas.architecture import parse
from hpcnas.cluster.protocol import Pool
from hpcnas.data import Dataset
from hpcnas.durations import format_duration
from hpcnas.errors import InputError
from hpcnas.runs.folder import Run, read_about
from hpcnas.runs.history import History
from hpcnas.search import final_round, finalists
from hpcnas.search.conclusion import conclude, revisit
from hpcnas.search.coordinator import Coordinator
from hpcnas.search.display import Display
from hpcnas.search.ladder import FACTOR
from hpcnas.search.opening import open_run, start_workers, task_of
from hpcnas.search.plan import Plan, space_for
from hpcnas.search.planner import make_plan
from hpcnas.search.searching import Searching
from hpcnas.search.settings import NO_BASELINE, Settings
from hpcnas.search.warm_start import read_evaluations
from hpcnas.spaces import Space
from hpcnas.training.job import Job


def run_search(settings: Settings, data: Dataset, pool: Pool, display: Display) -> Run:
    # Whatever is wrong with the input shows before a folder is made.
    task, recipe = task_of(data), replace(settings.full_recipe(), train_on_val=False)
    trying = _strategy(settings, space_for(settings, task, settings.max_flops), 0)
    if not (fitting := trying.ask(1)):
        raise InputError(
            "no network of this space fits --max-params, --max-flops and --max-layers: raise them"
        )
    if settings.baseline not in (None, NO_BASELINE):
        parse(settings.baseline).cost(task)
    images = len(data.folds(recipe.folds)[0][0] if recipe.folds > 1 else data.train)
    read = cache(read_evaluations)
    if not (settings.out and read_about(Path(settings.out))):  # a continued run has them in its journal
        for source in settings.warm_start:
            read(source)

    with open_run("search", settings, data, pool, display) as coordinator:
        history = coordinator.run.history
        if history.done:
            coordinator.run.prune()  # in case the last job was killed just before it did
        if history.done and not _extends(settings, history):
            return revisit(coordinator, data, settings)
        coordinator.run.adopt_settings()
        for source in settings.warm_start:
            if source not in history.warm_start:
                coordinator.record("warm_start", source=source, evaluations=read(source))
        start_workers(coordinator, settings, data)

        def final_round_until(ends_s: float | None) -> None:
            plan = Plan.of(history)
            job = Job("", replace(recipe, folds=1), recipe.steps(plan.final_epochs, len(data.train)))
            space = space_for(settings, task, plan.max_flops, plan.choices)
            choose = partial(
                finalists.choose, history, settings, space, str([*space.starting_networks(), *fitting][0])
            )
            final_round.train_finalists(
                coordinator, job, ends_s, finalists.trainings_needed(settings), choose
            )
            conclude(coordinator, data, recipe, settings)

        if history.budget and history.searched and not history.done:
            # Trainings that are under way are finished first, whatever a new budget may add.
            final_round_until(min(filter(None, (history.budget["time"], settings.time)), default=None))
        if not history.budget or _extends(settings, history):
            plan = make_plan(coordinator, settings, images, trying.stops_early)
            coordinator.record("budget", time=settings.time, trials=settings.trials, plan=plan._asdict())
        if not history.done:
            plan = Plan.of(history)
            _search(coordinator, settings, plan, Job("", recipe, plan.search_steps, settings.seed), images)
            final_round_until(settings.time)
        return coordinator.run


def _extends(settings: Settings, history: History) -> bool:
    """Whether the budget is a new one and, for a finished run, leaves something to do."""
    assert history.budget
    if (settings.time, settings.trials) == (history.budget["time"], history.budget["trials"]):
        return False
    if not history.done:
        return True
    if settings.time:
        more_time = settings.time > max(history.elapsed_s, history.budget["time"] or 0)
        return more_time or (
            settings.time > history.elapsed_s and (settings.trials or 0) > history.candidates()
        )
    return (settings.trials or 0) > history.candidates()


def _strategy(settings: Settings, space: Space, trials_so_far: int) -> strategies.Strategy:
    # A continued run draws a new stream, or it would work through its old proposals again.
    random = Random(f"{settings.seed}/{trials_so_far}")
    strategy = strategies.create(str(settings.strategy), space, random, settings.options)
    strategy.seeks_front = settings.pareto
    return strategy


def _search(coordinator: Coordinator, settings: Settings, plan: Plan, job: Job, images: int) -> None:
    history, display = coordinator.run.history, coordinator.display
    space = space_for(settings, coordinator.task, plan.max_flops, plan.choices)
    strategy = _strategy(settings, space, history.next_number("search"))
    ends = [f"{settings.trials} trials"] if settings.trials else []
    ends += [format_duration(plan.search_until_s)] if plan.search_until_s else []
    first, *later = (
        f"{job.steps * FACTOR**rung * job.recipe.batch / images:.2f}" for rung in range(plan.rungs)
    )
    display.say(
        f"Searching by {settings.strategy} until {' or '.join(ends)}; a candidate trains for {first} epochs"
        + (f" (the best go on to {', then '.join(later)})" if later else "")
        + (f" and has at most {plan.max_flops:,.0f} FLOPs" if plan.max_flops else "")
    )
    display.begin("Searching", plan.search_until_s, settings.trials, len(history.first_rung()))
    began, computed = coordinator.now(), time.process_time()
    # A strategy's small products would have threads spin on the workers' cores.
    with threadpool_limits(1, "blas"):
        coordinator.carry_out(Searching(coordinator, strategy, job, settings, plan))
    coordinator.record(
        "searched", rank_zero_load=(time.process_time() - computed) / max(coordinator.now() - began, 1)
    )
