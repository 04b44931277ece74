"""Runs the train command: one given network or saved model, trained fully for each of some seeds."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count, cycle
from typing import NamedTuple

from hpcnas.architecture import Task, parse
from hpcnas.atomic import write_atomically
from hpcnas.cluster.protocol import Pool
from hpcnas.config.settings import Settings
from hpcnas.data import Dataset
from hpcnas.engine.full_trainings import FullTrainings
from hpcnas.engine.phase import Assignment, FixedJobs
from hpcnas.engine.progress import Display
from hpcnas.errors import InputError
from hpcnas.planning.final_round import FinalRound, gpu_group_sizes
from hpcnas.planning.policy import Policy
from hpcnas.runs.events import Budget, Entry
from hpcnas.runs.run import LiveRun
from hpcnas.training.job import FullJob, ProbeJob
from hpcnas.workflow.evidence import prepare_evidence
from hpcnas.workflow.opening import OpenRun, open_run
from hpcnas.workflow.selection import conclude, revisit

_ENDLESS = 2**31  # steps
_LEAST_TURN_S = 3.0


class Start(NamedTuple):
    """A network that is fine-tuned, with the content of its file of weights."""

    architecture: str
    weights: bytes
    pretrained: str = ""  # the name of the backbone that they are from, if any


def run_training(
    settings: Settings, data: Dataset, pool: Pool, display: Display, starts: Sequence[Start] = ()
) -> LiveRun:
    """Trains `settings.architecture` from scratch, or else fine-tunes each of the `starts`."""
    networks = [start.architecture for start in starts] or [str(settings.architecture)]
    for network in networks:
        parse(network).cost(Task.of(data))  # raises if it does not fit these images
    all_weights = b"".join(start.weights for start in starts) or None
    with open_run("train", settings, data, pool, display, all_weights) as opened:
        coordinator, run, history = opened.coordinator, opened.coordinator.run, opened.coordinator.run.history
        entries = _entries(run, settings, networks, starts[0].pretrained if starts else "")
        if history.done and all(entry.trial in history.finished("final") for entry in entries):
            revisit(opened)
            return run
        opened.adopt_settings()
        opened.start_workers()

        recipe = replace(opened.recipe, folds=1)
        images = len(data.train) + recipe.train_on_val * len(data.val)
        by_the_clock = settings.time and not recipe.epochs
        job = FullJob(
            "", recipe, _ENDLESS if by_the_clock else recipe.steps(recipe.full_epochs(images), images)
        )
        files = [run.weights_of(number, "start") for number in range(len(starts))]
        for file, start in zip(files, starts, strict=True):
            write_atomically(file, start.weights)
        if starts:
            _score_start(opened, replace(job, architecture=networks[0], start_from=str(files[0])))
        flops = parse(networks[0]).cost(coordinator.task).flops
        most_gpus = max(gpu_group_sizes(coordinator.devices, recipe.batch, flops, Policy()))
        final_round = FinalRound.on(coordinator.allocation, len(entries), recipe.batch, Policy(), most_gpus)
        file_of = dict(zip((entry.seed for entry in entries), cycle(map(str, files)), strict=False))
        trainings = FullTrainings(
            coordinator,
            entries,
            job,
            final_round,
            settings.time,
            adapt=lambda job: replace(job, start_from=file_of.get(job.seed)),
        )
        first_new = history.next_number("final")
        unstarted = sum(entry.trial >= first_new for entry in entries)
        if settings.seeds > 1 and unstarted > 0 and trainings.turn_s < _LEAST_TURN_S:
            raise InputError(
                f"--time leaves too little to train {unstarted} more seeds: raise it, or lower --seeds"
            )
        run.record(Budget(at_s=coordinator.now(), seeds=settings.seeds))
        prepare_evidence(opened)
        coordinator.carry_out(trainings)
        conclude(opened)
        return run


def _score_start(opened: OpenRun, job: FullJob) -> None:
    """Scores the weights that fine-tuning starts from, so that they can be kept if it makes them worse."""
    if job.recipe.train_on_val:  # no images are left to compare them on
        return
    scored = {probe.trial: probe for probe in opened.coordinator.run.history.succeeded("probe")}
    scoring = ProbeJob(job.architecture, job.recipe, steps=0, start_from=job.start_from)
    opened.coordinator.carry_out(FixedJobs([Assignment(0, scoring)], scored))


def _entries(run: LiveRun, settings: Settings, networks: list[str], pretrained: str) -> list[Entry]:
    """Returns `settings.seeds` entries for each network, all with different seeds.

    One that failed, or whose weights are lost, gets a new number.
    """
    history = run.history
    tested = {test.trial for test in history.succeeded("test")}
    kept = (
        final for final in history.succeeded("final") if final.trial in tested or run.has_weights_of(final)
    )
    begun = {
        order.seed: order.trial
        for order in (*kept, *history.running("final").values())
        if order.role == "trained"
    }
    numbers = count(history.next_number("final"))
    return [
        Entry(
            trial=begun[seed] if seed in begun else next(numbers),
            role="trained",
            architecture=network,
            seed=seed,
            needed=True,
            pretrained=pretrained,
        )
        for seed, network in enumerate(networks * settings.seeds, settings.seed)
    ]
