"""Chooses the winner on validation images, saves it, and only then scores the test images."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from hpcnas.architecture import blocks, parse
from hpcnas.atomic import write_atomically
from hpcnas.data import Dataset
from hpcnas.engine.phase import Assignment, FixedJobs
from hpcnas.errors import UserError
from hpcnas.runs import saved_model
from hpcnas.runs.events import Dispatch, Done, Result, Trial
from hpcnas.runs.model_card import ModelCard
from hpcnas.runs.ranking import CLEARLY, best_first
from hpcnas.runs.run import LiveRun
from hpcnas.spaces import Limits
from hpcnas.training.job import ScoringJob
from hpcnas.training.metric_names import Metric, Precision
from hpcnas.workflow.opening import OpenRun

# Augmentation that keeps the labels nearly always helps, so a narrow lead without it is more likely chance.
_ABLATION_LEAD = 1.0  # standard errors


def validation_precision(data: Dataset, metric: Metric) -> Precision:
    return Precision.of(metric, np.bincount(data.labels[data.val]))


def conclude(opened: OpenRun, limits: Limits = Limits(), saves_front: bool = False) -> None:  # noqa: B008
    """Ends a run. A baseline can win only within the `limits`."""
    run, history = opened.coordinator.run, opened.coordinator.run.history
    fresh = best_first(final for final in history.succeeded("final") if run.weights_of(final.trial).exists())
    winner = _choose_winner(opened, fresh, limits)
    tested = [final for final in fresh if final.role == "trained"]
    tested += [final for final in fresh if final.role == "baseline"][:1]
    if run.weights_of(winner.trial).exists():  # otherwise it won an earlier budget, and is saved already
        _save(opened, winner, "best")
        tested.append(winner)
    if saves_front:
        for final in {
            final.architecture: final for final in reversed(fresh) if final.role == "finalist"
        }.values():
            _save(opened, final, f"front/final-{final.trial}")
            tested.append(final)
    _test(opened, {final.trial: run.weights_of(final.trial) for final in tested})
    run.record(Done(at_s=opened.coordinator.now(), winner=winner.trial, training=winner))
    run.write_tables()
    run.prune()


def revisit(opened: OpenRun) -> None:
    """Handles a finished run that gets no more budget. A failed test of its winner is tried again."""
    run, history = opened.coordinator.run, opened.coordinator.run.history
    assert history.winner is not None
    more = "--time or --trials" if run.info.command == "search" else "--seeds"
    opened.coordinator.display.say(
        f"{run.path} is finished already. To train more, raise {more} or choose another --out"
    )
    run.prune()  # in case the last job was killed just before it did
    weights = run.path.resolve() / "best" / saved_model.WEIGHTS
    if history.winner not in (test.trial for test in history.succeeded("test")) and weights.exists():
        opened.start_workers()
        _test(opened, {history.winner: weights})


def _choose_winner(opened: OpenRun, fresh: list[Trial], limits: Limits) -> Trial:
    """Returns the best of all that has been trained, which may be a candidate or an earlier winner."""
    run, history = opened.coordinator.run, opened.coordinator.run.history
    precision = validation_precision(opened.data, opened.recipe.metric)
    contenders = [
        final
        for final in fresh
        if final.role != "ablation" and (final.role != "baseline" or _is_within(final, limits))
    ]
    if saved := run.saved_winner():
        contenders.append(saved)
    winner = next(iter(best_first(contenders)), None)
    for ablation in (final for final in fresh if final.role == "ablation"):
        if not winner or precision.is_ahead(ablation.score, winner.score, _ABLATION_LEAD):
            winner = ablation
    candidate = run.fittest_kept_candidate()
    if winner and candidate:
        # The fittest of many candidates has had luck, so it must lead clearly unless it trained as long.
        lead = 0 if candidate.steps >= winner.steps else CLEARLY
        if precision.is_ahead(candidate.score, winner.score, lead):
            return _enter(run, candidate, "candidate", opened.coordinator.now())
    if winner and run.weights_of(0, "start").exists():  # it was fine-tuned from these
        remembered = len(opened.data.leaked_val) / len(opened.data.val)  # the share that it may know by heart
        for start in history.succeeded("probe"):
            if precision.is_ahead(max(start.score - remembered, 0), winner.score, CLEARLY):
                return _enter(run, start, "start", opened.coordinator.now())
    if winner:
        return winner
    finals = [history.finished("final").get(entry.trial) for entry in history.finalists]
    if candidate and all(
        final and final.status == "diverged" for final in finals
    ):  # no later job could do better
        return _enter(run, candidate, "candidate", opened.coordinator.now())
    last = [final for final in history.finished("final").values() if final.status != "ok"][-1:]
    reason = "".join(f"; the last was {final.status}: {final.message}" for final in last)
    raise UserError(f"no full training succeeded{reason}. The same command tries again")


def _is_within(final: Trial, limits: Limits) -> bool:
    sizes = final.params, final.flops, len(parse(final.architecture).layers) + 1
    return all(size <= (limit or size) for size, limit in zip(sizes, limits[:3], strict=True))


def _enter(run: LiveRun, trial: Trial, role: Literal["candidate", "start"], now: float) -> Trial:
    """Journals a candidate, or the start of a fine-tuning, as a full training with its weights and score."""
    number, search_trial = run.history.next_number("final"), trial.trial if role == "candidate" else None
    weights = run.weights_of(trial.trial, "search" if role == "candidate" else "start")
    write_atomically(run.weights_of(number), weights.read_bytes())
    moved = replace(trial, purpose="final", trial=number, role=role, search_trial=search_trial)
    moved = replace(moved, rung=0, continues=None, at_s=now, started_s=now, finished_s=now)

    def part(kind: type) -> Any:
        return kind(
            **{field.name: getattr(moved, field.name) for field in fields(kind) if field.name != "event"}
        )

    run.record(part(Dispatch), part(Result))
    return moved


def _save(opened: OpenRun, final: Trial, folder: str) -> None:
    run, data, recipe = opened.coordinator.run, opened.data, opened.recipe
    card = ModelCard(
        final.architecture,
        list(data.class_names),
        data.preprocessing,
        data.scaling(recipe.standardise),
        blocks.modules_of(parse(final.architecture)),
    )
    saw_val = final.folds > 1 or (recipe.train_on_val and final.role == "trained")
    trained_on = data.record_of_training(np.union1d(data.train, data.val) if saw_val else data.train)
    files = saved_model.files(card, run.weights_of(final.trial).read_bytes(), trained_on)
    run.write({f"{folder}/{name}": content for name, content in files.items()}, as_a_set=True)


def _test(opened: OpenRun, weights: dict[int, Path]) -> None:
    """Scores full trainings on the test images. `weights` has a file for the number of each."""
    coordinator, history = opened.coordinator, opened.coordinator.run.history
    jobs = [
        Assignment(
            number, ScoringJob(history.finished("final")[number].architecture, opened.recipe, str(file))
        )
        for number, file in weights.items()
    ]
    coordinator.carry_out(FixedJobs(jobs, {test.trial: test for test in history.succeeded("test")}))
    for test in (history.finished("test")[number] for number in weights):
        if test.status != "ok":
            coordinator.display.say(f"The test images could not be scored ({test.status}): {test.message}")
