"""Finds out, after the search, whether augmentation that the probe could not judge keeps the labels."""

from dataclasses import replace

from hpcnas.engine.coordinator import Coordinator
from hpcnas.engine.phase import Assignment, FixedJobs
from hpcnas.planning.inputs import Measurements, Problem
from hpcnas.planning.plan import Plan
from hpcnas.planning.policy import Policy
from hpcnas.planning.regularisation import FLIP, VFLIP, first_tried, needs_judging, warp_text
from hpcnas.runs.events import Trial
from hpcnas.runs.history import History
from hpcnas.training.job import ProbeJob

LATE_S = 30.0  # past its time, a probe is no longer awaited if another has succeeded


def judgements(history: History, problem: Problem, policy: Policy) -> Measurements:
    """Gathers what the run's probes have found out about augmentation."""
    probes = sorted(history.succeeded("probe"), key=lambda probe: probe.trial)
    if not probes:
        return Measurements(undecided=frozenset({*first_tried(problem.task, policy), warp_text(policy)}))
    tolerated = frozenset(text for probe in probes for text in probe.tolerated)
    error, latest = 1 - (probes[0].accuracy or 0), probes[-1]
    before_search = [probe for probe in probes if probe.search_trial is None][-1:]
    undecided = frozenset({warp_text(policy), *(text for own in before_search for text in own.undecided)})
    if latest.search_trial is not None:
        # What was unconfirmed must now be tolerated, since trying it would take a second full training.
        still_open = frozenset(latest.undecided) - tolerated
        return Measurements(None, error, tolerated, still_open & undecided, still_open - undecided)
    # The probe's shallow network can fail on a shift that a deeper one does not mind.
    unconfirmed = frozenset({VFLIP, *first_tried(problem.task, policy)}) - {FLIP} - tolerated - undecided
    return Measurements(None, error, tolerated, undecided - tolerated, unconfirmed)


def judge_augmentation(
    coordinator: Coordinator,
    best_first: list[Trial],
    problem: Problem,
    plan: Plan,
    time_s: float | None,
    policy: Policy,
) -> None:
    """Has the likeliest finalist test which augmentations keep the labels.

    While it cannot tell and time allows, it trains on.
    A network of another family would not do: a shift may mislead it, and not the finalist.
    """
    run, history, began_s = coordinator.run, coordinator.run.history, coordinator.now()
    kept = (trial for trial in best_first if run.weights_of(trial.trial, "search").exists())
    if not (judge := next(kept, None) or run.fittest_kept_candidate()):
        return
    final_steps = problem.recipe.steps(plan.likely_epochs, problem.images)
    weights: str | None = str(run.weights_of(judge.trial, "search"))
    done, more = judge.steps, 0
    if judge.folds > 1:  # a fold's weights have trained on validation images
        weights, done, more = None, 0, judge.steps
    while needs_judging(plan, problem, found := judgements(history, problem, policy), policy):
        number = history.next_number("probe")
        job = ProbeJob(
            judge.architecture,
            replace(problem.recipe, folds=1),
            more,
            start_from=weights,
            steps_before=done,
            save_to=str(run.weights_of(number, "probe")) if more else None,
            max_train_s=time_s and time_s * policy.judging_share,
            augmentations=tuple(sorted(found.undecided | found.unconfirmed)),
            thorough=True,
        )
        coordinator.carry_out(FixedJobs([Assignment(number, job, search_trial=judge.trial)], {}))
        if history.finished("probe")[number].status != "ok":
            return
        weights, done = job.save_to or weights, done + more
        more = done * (policy.judging_growth - 1)
        is_late = (
            time_s and coordinator.now() + more * judge.usual_step_s > began_s + policy.judging_share * time_s
        )
        if is_late or (done + more) * policy.judging_growth > final_steps:
            return
