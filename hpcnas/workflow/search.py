"""Runs a search from start to end. Each step first asks the journal whether an earlier job has done it."""

import math
import time
from dataclasses import replace
from functools import cache
from pathlib import Path
from random import Random

from threadpoolctl import threadpool_limits

from hpcnas import spaces, strategies
from hpcnas.architecture import Architecture, Task, parse
from hpcnas.cluster.protocol import Pool
from hpcnas.config.settings import Settings
from hpcnas.data import Dataset
from hpcnas.data.options import DEFAULT_PIXELS
from hpcnas.durations import format_duration
from hpcnas.engine.coordinator import Coordinator
from hpcnas.engine.progress import Display
from hpcnas.engine.search_phase import SearchPhase
from hpcnas.errors import InputError
from hpcnas.planning.description import describe_search
from hpcnas.planning.inputs import Problem
from hpcnas.planning.plan import Plan
from hpcnas.planning.planner import make_plan, margin_for_replacing_first
from hpcnas.planning.policy import Policy
from hpcnas.planning.regularisation import FinalAugmentation, final_augmentation
from hpcnas.pretrained.backbones import load
from hpcnas.runs.events import Budget, Searched, WarmStart
from hpcnas.runs.history import History
from hpcnas.runs.info import read_info
from hpcnas.runs.ranking import wide_leaders
from hpcnas.runs.run import LiveRun
from hpcnas.spaces import Space
from hpcnas.training.job import CandidateJob, FullJob
from hpcnas.training.recipes import Recipe
from hpcnas.workflow.evidence import prepare_evidence
from hpcnas.workflow.final_round import train_finalists
from hpcnas.workflow.finalists import FinalistChooser
from hpcnas.workflow.judging import judge_augmentation, judgements
from hpcnas.workflow.limits import limits_for
from hpcnas.workflow.loading import locate_backbones, recipe_for
from hpcnas.workflow.opening import OpenRun, open_run
from hpcnas.workflow.probing import probe
from hpcnas.workflow.race import Race
from hpcnas.workflow.selection import conclude, revisit, validation_precision
from hpcnas.workflow.warm_start import read_evaluations

POLICY = Policy()
_LEAST_PHOTOGRAPH = 32  # pixels a side


def pose_problem(settings: Settings, data: Dataset) -> tuple[Problem, Architecture]:
    """Returns what the planner needs to know and one network that fits, or raises if none does."""
    recipe = replace(recipe_for(settings, data), train_on_val=False)
    space_type = spaces.resolve(str(settings.space))
    if settings.choices and not space_type.takes_choices:
        raise InputError("choices are those of the default space: a paper's space has the paper's values")
    problem = Problem(
        Task.of(data),
        len(data.folds(recipe.folds)[0][0] if recipe.folds > 1 else data.train),
        recipe,
        space_type,
        limits_for(settings, data, recipe, space_type),
        settings.choices,
        pareto=settings.pareto,
        has_named_baseline=bool(settings.named_baseline),
        has_backbones=bool(settings.pretrained),
        has_few_val_images=len(data.val) < POLICY.few_val_images,
        can_cross_validate=space_type.sizable and _can_cross_validate(settings, data, recipe),
        shrink_factor=_shrink_factor(settings, data) if space_type.takes_choices else 1,
    )
    strategy = _strategy(settings, problem.space(), 0)
    if not (fitting := strategy.ask(1)):
        raise InputError(
            "no network of this space fits --max-params, --max-flops and --max-layers: raise them"
        )
    if settings.named_baseline:
        parse(settings.named_baseline).cost(problem.task)
    return replace(problem, stops_early=strategy.stops_early), fitting[0]


def _shrink_factor(settings: Settings, data: Dataset) -> float:
    """Returns the factor that shrinks the images to the area of 96x96, or 1 if the user chose their size."""
    if settings.image_size or not data.options.high_resolution:
        return 1
    return min(math.sqrt(DEFAULT_PIXELS / math.prod(data.shape[:2])), 1)


def _can_cross_validate(settings: Settings, data: Dataset, recipe: Recipe) -> bool:
    """Says whether the validation images are few, and the user has left it open how candidates are scored."""
    is_chosen = settings.folds or settings.val_size or recipe.search_epochs or recipe.folds > 1
    if is_chosen or len(data.val) >= POLICY.few_val_images:
        return False
    try:
        return bool(data.folds(POLICY.folds))
    except InputError:  # too few groups
        return False


def run_search(settings: Settings, data: Dataset, pool: Pool, display: Display) -> LiveRun:
    """Searches, trains the finalists and saves the winner, or does what is left of that."""
    # Whatever is wrong with the input shows before a folder is made.
    problem, fitting = pose_problem(settings, data)
    backbones = [load(files) for files in locate_backbones(settings)]
    read = cache(read_evaluations)
    if not (settings.out and read_info(Path(settings.out))):  # a continued run has them in its journal
        for source in settings.warm_start:
            read(source)

    with open_run("search", settings, data, pool, display) as opened:
        coordinator, run, history = opened.coordinator, opened.coordinator.run, opened.coordinator.run.history
        if history.done and not _extends(settings, history):
            revisit(opened)
            return run
        if history.done:
            run.prune()
        opened.adopt_settings()
        for source in settings.warm_start:
            if source not in history.warm_start:
                run.record(WarmStart(at_s=coordinator.now(), source=source, evaluations=read(source)))
        opened.start_workers()
        race = Race(opened, settings, problem, backbones, POLICY) if backbones else None
        if not race and not settings.preset and _look_like_photographs(data):
            display.say(
                "On photographs, --pretrained is usually far more accurate. It downloads 135 MB once."
            )

        if history.budget and history.searched and not history.done:
            # Trainings that are under way are finished first, whatever a new budget may add.
            ends_s = min(filter(None, (history.budget.time, settings.time)), default=None)
            _final_round(opened, settings, problem, fitting, ends_s, race)
        if _extends(settings, history):
            found = probe(coordinator, problem, settings.time, POLICY)
            if race:
                race.screen()
            allocation = replace(coordinator.allocation, time_s=settings.time, trials=settings.trials)
            plan = make_plan(problem, allocation, found, POLICY, history.plan)
            run.record(Budget(at_s=coordinator.now(), time=settings.time, trials=settings.trials, plan=plan))
        if not history.done:
            _search(opened, settings, problem, race)
            _final_round(opened, settings, problem, fitting, settings.time, race)
        return run


def _look_like_photographs(data: Dataset) -> bool:
    return data.shape[2] == 3 and min(data.shape[:2]) >= _LEAST_PHOTOGRAPH and data.images.dtype == "uint8"


def _extends(settings: Settings, history: History) -> bool:
    """Says whether the budget is a new one and, for a finished run, leaves something to do."""
    earlier = (history.budget.time, history.budget.trials) if history.budget else (None, None)
    if (settings.time, settings.trials) == earlier:
        return False
    if not history.done:
        return True
    more_trials = (settings.trials or 0) > history.candidates()
    if settings.time:
        return settings.time > history.elapsed_s and (settings.time > (earlier[0] or 0) or more_trials)
    return more_trials


def _strategy(settings: Settings, space: Space, trials_so_far: int) -> strategies.Strategy:
    # A continued run draws a new stream, or it would work through its old proposals again.
    random = Random(f"{settings.seed}/{trials_so_far}")
    strategy = strategies.create(str(settings.strategy), space, random, settings.options)
    strategy.seeks_front = settings.pareto
    return strategy


def _search(opened: OpenRun, settings: Settings, problem: Problem, race: Race | None) -> None:
    coordinator, plan = opened.coordinator, opened.coordinator.run.history.plan
    assert plan
    if race:
        race.screen()
    say = coordinator.display.say
    say(f"Searching by {settings.strategy} {describe_search(plan, problem, settings.trials, POLICY)}")
    began, computed = coordinator.now(), time.process_time()
    goes_on = began > (plan.search_until_s or math.inf) and _should_search_on(opened, settings, problem, plan)
    if not goes_on:
        _train_candidates(coordinator, settings, problem, plan, race)
        has_stragglers = coordinator.run.history.running("search")  # which would be sent out a second time
        goes_on = not has_stragglers and _should_search_on(opened, settings, problem, plan)
    if goes_on and (until_s := plan.longer_search_until_s):
        say(f"Another family leads widely, so the search goes on until {format_duration(until_s)}")
        _train_candidates(coordinator, settings, problem, replace(plan, search_until_s=until_s), race)
    load = (time.process_time() - computed) / max(coordinator.now() - began, 1)
    coordinator.run.record(Searched(at_s=coordinator.now(), rank_zero_load=load))


def _train_candidates(
    coordinator: Coordinator, settings: Settings, problem: Problem, plan: Plan, race: Race | None
) -> None:
    history = coordinator.run.history
    strategy = _strategy(settings, problem.space(plan.max_flops, plan.choices), history.next_number("search"))
    job = CandidateJob("", problem.with_folds(plan.folds).recipe, plan.search_steps, seed=settings.seed)
    coordinator.display.begin("Searching", plan.search_until_s, settings.trials, len(history.first_rung()))
    # A strategy's small products would have threads spin on the workers' cores.
    with threadpool_limits(1, "blas"):
        phase = SearchPhase(coordinator, strategy, job, plan, POLICY)
        coordinator.carry_out(race.cut_short(phase) if race else phase)


def _should_search_on(opened: OpenRun, settings: Settings, problem: Problem, plan: Plan) -> bool:
    """Says whether a brief search has budget left, and has found that another family leads widely.

    The starting networks were not made for such data, so the leader's relatives may be much better still.
    """
    history, now = opened.coordinator.run.history, opened.coordinator.now()
    if now >= (plan.longer_search_until_s or 0) or history.candidates() >= (settings.trials or math.inf):
        return False
    space, trials = problem.space(plan.max_flops, plan.choices), history.succeeded("search")
    first = str(next(iter(space.starting_networks()), ""))
    if all(trial.architecture != first for trial in trials):
        return False
    precision = validation_precision(opened.data, problem.recipe.metric)
    leaders = wide_leaders(trials, first, POLICY.brief_lead, precision, plan.rungs) - {first}
    return any(space.is_of_other_family(parse(leader)) for leader in leaders)


def _final_round(
    opened: OpenRun,
    settings: Settings,
    problem: Problem,
    fitting: Architecture,
    ends_s: float | None,
    race: Race | None,
) -> None:
    history, recipe = opened.coordinator.run.history, problem.recipe
    plan = history.plan
    assert plan
    space = problem.space(plan.max_flops, plan.choices)
    prepare_evidence(opened, problem.limits)
    if race:
        race.follow_up(ends_s)
    chooser = FinalistChooser(
        history,
        FinalAugmentation(),
        space,
        validation_precision(opened.data, recipe.metric, plan.folds or recipe.folds),
        settings.seed,
        networks_needed=POLICY.front_networks if settings.pareto else 1,
        named_baseline=settings.named_baseline,
        wants_own_baseline=space.sizable and not settings.baseline,
        first_network=str([*space.starting_networks(), fitting][0]),
        margin=margin_for_replacing_first(plan, problem, POLICY),
        doubts_all=bool(plan.search_until_s) and problem.stops_early,
    )
    if not history.finalists and not (race and race.takes_all(ends_s, bool(race.entries(1, ends_s)))):
        judge_augmentation(opened.coordinator, chooser.best_candidates(), problem, plan, ends_s, POLICY)
    found = judgements(history, problem, POLICY)
    chooser = replace(chooser, augmentation=final_augmentation(plan, problem, found, POLICY))
    job = FullJob("", replace(recipe, folds=1), recipe.steps(plan.final_epochs, len(opened.data.train)))
    train_finalists(opened.coordinator, job, ends_s, chooser, POLICY, race)
    conclude(opened, problem.limits, saves_front=settings.pareto)
