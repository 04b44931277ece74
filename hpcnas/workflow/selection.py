"""Chooses winner and ensemble on validation images, saves them, and only then scores the test images."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from hpcnas.architecture import parse
from hpcnas.architecture.blocks.backbone import Backbone
from hpcnas.atomic import write_atomically
from hpcnas.data import Dataset
from hpcnas.engine.phase import Assignment, FixedJobs
from hpcnas.errors import UserError
from hpcnas.model.latency import cpu_name
from hpcnas.runs import saved_model
from hpcnas.runs.events import Dispatch, Done, Result, Trial
from hpcnas.runs.findings import Ensemble, Findings
from hpcnas.runs.ranking import CLEARLY, best_first
from hpcnas.runs.run import LiveRun
from hpcnas.spaces import Limits
from hpcnas.training import kept_arrays
from hpcnas.training.job import ScoringJob
from hpcnas.training.metric_names import Metric, Precision
from hpcnas.workflow.evidence import paired_test, time_front, time_saved, write_test_files
from hpcnas.workflow.opening import OpenRun
from hpcnas.workflow.trained import Trained

# Augmentation that keeps the labels nearly always helps, so a narrow lead without it is more likely chance.
_ABLATION_LEAD = 1.0  # standard errors
_MOST_FLOPS_TIMED = 5e9  # of an ensemble: timing a larger one could overrun the time budget


def validation_precision(data: Dataset, metric: Metric, folds: int = 1) -> Precision:
    """Returns the precision of a fitness. Cross-validation scores the training images too."""
    scored = np.concatenate([data.train, data.val]) if folds > 1 else data.val
    return Precision.of(metric, np.bincount(data.labels[scored]))


def conclude(opened: OpenRun, limits: Limits = Limits(), saves_front: bool = False) -> None:  # noqa: B008
    """Ends a run. A baseline can win, or join the ensemble, only within the `limits`."""
    run, history = opened.coordinator.run, opened.coordinator.run.history
    trained = Trained(run, opened.data, opened.recipe)
    fresh = best_first(final for final in history.succeeded("final") if run.weights_of(final.trial).exists())
    allowed = [final for final in fresh if final.role != "baseline" or _is_within(final, limits)]
    winner, combination = _choose_winner(opened, allowed, limits), trained.combine(allowed)
    if combination and _is_outdone(opened, combination.ensemble, winner):
        combination = None
    # A winner without weights won an earlier budget, and is saved already.
    models = {saved_model.BEST: winner} if run.weights_of(winner.trial).exists() else {}
    if saves_front:
        finalists = {final.architecture: final for final in reversed(fresh) if final.role == "finalist"}
        models |= {f"front/final-{final.trial}": final for final in finalists.values()}
    for folder, final in models.items():
        trained.save(final, folder)
    if combination:
        trained.save_ensemble(combination)

    uncalibrated = {folder: final for folder, final in models.items() if not trained.temperature(final)}
    baseline = _fairest_baseline(fresh, winner)
    tested = [*(final for final in fresh if final.role == "trained"), *baseline, *models.values()]
    tested += combination.members if combination else []
    _test(
        opened,
        {final.trial: (run.weights_of(final.trial), trained.temperature(final) or 1) for final in tested},
    )
    for folder, final in uncalibrated.items():
        if trained.temperature(final):  # its test has scored the validation images too
            trained.save(final, folder)

    findings = history.findings
    if saved_model.BEST in models:
        findings = _about_winner(trained, winner, findings)
        findings = replace(
            findings, paired_test=paired_test(trained, winner, baseline[0]) if baseline else None
        )
    say = opened.coordinator.display.say
    if combination:
        is_quick = sum(member.flops for member in combination.members) < _MOST_FLOPS_TIMED
        latency_s = time_saved(trained, saved_model.ENSEMBLE, say) if is_quick else None
        findings = replace(findings, ensemble=replace(trained.tested(combination), latency_s=latency_s))
    latencies_s = time_front(opened, limits)
    for folder, final in models.items():
        if trained.logits(final, "test") is not None and (latency_s := time_saved(trained, folder, say)):
            latencies_s[final.architecture] = latency_s
    if latencies_s:
        findings = replace(findings, latencies_s=findings.latencies_s | latencies_s, latency_cpu=cpu_name())
    _finish(opened, winner, findings)


def revisit(opened: OpenRun) -> None:
    """Handles a finished run that gets no more budget. A failed test of its winner is tried again."""
    run, history = opened.coordinator.run, opened.coordinator.run.history
    assert history.winner is not None
    more = "--time or --trials" if run.info.command == "search" else "--seeds"
    opened.coordinator.display.say(
        f"{run.path} is finished already. To train more, raise {more} or choose another --out"
    )
    run.prune()  # in case the last job was killed just before it did
    weights = run.path.resolve() / saved_model.BEST / saved_model.WEIGHTS
    if history.winner not in (test.trial for test in history.succeeded("test")) and weights.exists():
        opened.start_workers()
        _test(opened, {history.winner: (weights, 1)})
        winner = history.finished("final")[history.winner]
        # The saved weights hold their temperature, if they have one, so their logits need no other.
        kept_arrays.path_of(run.weights_of(winner.trial), "val").unlink(missing_ok=True)
        findings = _about_winner(Trained(run, opened.data, opened.recipe), winner, history.findings)
        _finish(opened, winner, replace(findings, temperature=history.findings.temperature))


def _is_outdone(opened: OpenRun, ensemble: Ensemble, winner: Trial) -> bool:
    """Says whether the run's earlier ensemble is better than this one, or the winner clearly so.

    The winner may be a candidate or an earlier model, which cannot be a member.
    """
    earlier = opened.coordinator.run.history.findings.ensemble
    if earlier and earlier.fitness > ensemble.fitness:
        return True
    precision = validation_precision(opened.data, opened.recipe.metric)
    return precision.is_ahead(winner.score, ensemble.fitness, CLEARLY)


def _about_winner(trained: Trained, winner: Trial, findings: Findings) -> Findings:
    """Writes the files about the winner's test, and adds to the findings what they rest on."""
    write_test_files(trained, winner)
    groups = trained.data.groups[trained.data.test]
    return replace(
        findings, temperature=trained.temperature(winner), grouped=len(np.unique(groups)) < len(groups)
    )


def _finish(opened: OpenRun, winner: Trial, findings: Findings) -> None:
    run = opened.coordinator.run
    run.record(Done(at_s=opened.coordinator.now(), winner=winner.trial, training=winner, findings=findings))
    run.write_tables()
    run.prune()


def _fairest_baseline(best_first: list[Trial], winner: Trial) -> list[Trial]:
    """Returns the best of the baselines that are nearest to the winner in cost, or none."""
    baselines = (final for final in best_first if final.role == "baseline")
    return sorted(baselines, key=lambda final: abs(final.flops - winner.flops))[:1]


def _choose_winner(opened: OpenRun, fresh: list[Trial], limits: Limits) -> Trial:
    """Returns the best of all that has been trained, which may be a candidate or an earlier winner."""
    run, history = opened.coordinator.run, opened.coordinator.run.history
    precision = validation_precision(opened.data, opened.recipe.metric)
    contenders = [final for final in fresh if final.role != "ablation"]
    if saved := run.saved_winner():
        contenders.append(saved)
    winner = next(iter(best_first(contenders)), None)
    for ablation in (final for final in fresh if final.role == "ablation"):
        if not winner or precision.is_ahead(ablation.score, winner.score, _ABLATION_LEAD):
            winner = ablation
    candidate = run.fittest_kept_candidate()
    if candidate and not limits.is_fast_enough(parse(candidate.architecture)):
        candidate = None
    # A mean over folds does not compare with a score on validation images that may be harder.
    if winner and candidate and not (history.plan and history.plan.folds):
        # The fittest of many candidates has had luck, so it must lead clearly unless it trained as long.
        lead = 0 if candidate.steps >= winner.steps and not winner.pretrained else CLEARLY
        if precision.is_ahead(candidate.score, winner.score, lead):
            return _enter(run, candidate, "candidate", opened.coordinator.now())
    if winner and run.weights_of(0, "start").exists():  # it was fine-tuned from these
        remembered = len(opened.data.leaked_val) / len(opened.data.val)  # the share that it may know by heart
        for start in history.succeeded("probe"):
            if precision.is_ahead(max(start.score - remembered, 0), winner.score, CLEARLY):
                return _enter(run, start, "start", opened.coordinator.now())
    if winner:
        return winner
    all_diverged = all(final and final.status == "diverged" for final in history.finalists_results())
    if candidate and all_diverged:  # no later job could do better
        return _enter(run, candidate, "candidate", opened.coordinator.now())
    last = [final for final in history.finished("final").values() if final.status != "ok"][-1:]
    reason = "".join(f"; the last was {final.status}: {final.message}" for final in last)
    raise UserError(f"no full training succeeded{reason}. The same command tries again")


def _is_within(final: Trial, limits: Limits) -> bool:
    architecture = parse(final.architecture)
    sizes = final.params, final.flops, len(architecture.layers) + 1
    is_small = all(size <= (limit or size) for size, limit in zip(sizes, limits[:3], strict=True))
    return is_small and limits.is_fast_enough(architecture)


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


def _tunes_a_backbone(final: Trial) -> bool:
    return any(isinstance(layer, Backbone) and layer.tune for layer in parse(final.architecture).layers)


def _test(opened: OpenRun, weights: dict[int, tuple[Path, float]]) -> None:
    """Scores full trainings on the test images. `weights` has each one's file and temperature."""
    coordinator, history = opened.coordinator, opened.coordinator.run.history
    finals, run = history.finished("final"), coordinator.run
    jobs = [
        Assignment(
            number,
            ScoringJob(
                finals[number].architecture,
                opened.recipe,
                str(file),
                str(run.weights_of(number)),
                temperature,
            ),
        )
        for number, (file, temperature) in weights.items()
    ]
    # A fine-tuned backbone is scored by as many cores as trained it, which its deadline has counted on.
    shared = (finals[number] for number in weights if not coordinator.allocation.on_gpus)
    devices = max((1 + len(final.lenders) for final in shared if _tunes_a_backbone(final)), default=1)
    coordinator.carry_out(
        FixedJobs(jobs, {test.trial: test for test in history.succeeded("test")}, None, devices)
    )
    for test in (history.finished("test")[number] for number in weights):
        if test.status != "ok":
            coordinator.display.say(f"The test images could not be scored ({test.status}): {test.message}")
