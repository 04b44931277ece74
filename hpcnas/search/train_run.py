"""The train command: one given network, trained fully for each of some seeds."""

from dataclasses import replace
from itertools import count

from hpcnas.architecture import parse
from hpcnas.cluster.protocol import Pool
from hpcnas.data import Dataset
from hpcnas.errors import InputError
from hpcnas.runs.folder import Run
from hpcnas.runs.history import History, Record
from hpcnas.search.conclusion import conclude, revisit
from hpcnas.search.display import Display
from hpcnas.search.final_round import FullTrainings, Layout
from hpcnas.search.opening import open_run, start_workers, task_of
from hpcnas.search.settings import Settings
from hpcnas.training.job import Job

_ENDLESS = 2**31  # steps
_LEAST_TURN_S = 3.0


def run_training(settings: Settings, data: Dataset, pool: Pool, display: Display) -> Run:
    parse(settings.architecture or "").cost(task_of(data))  # raises if it does not fit these images
    recipe = replace(settings.full_recipe(), folds=1)
    images = len(data.train) + recipe.train_on_val * len(data.val)
    with open_run("train", settings, data, pool, display) as coordinator:
        history = coordinator.run.history
        entries = _entries(history, settings)
        if history.done and all(entry["trial"] in history.finished("final") for entry in entries):
            return revisit(coordinator, data, settings)
        coordinator.run.adopt_settings()
        start_workers(coordinator, settings, data)
        by_the_clock = settings.time and not recipe.epochs
        job = Job("", recipe, _ENDLESS if by_the_clock else recipe.steps(recipe.full_epochs(images), images))
        layout = Layout.of(coordinator.workers.values(), settings.seeds, recipe.batch)
        trainings = FullTrainings(coordinator, entries, job, layout, settings.time)
        first_new = history.next_number("final")
        unstarted = sum(entry["trial"] >= first_new for entry in entries)
        if settings.seeds > 1 and unstarted > 0 and trainings.turn_s < _LEAST_TURN_S:
            raise InputError(
                f"--time leaves too little to train {unstarted} more seeds: raise it, or lower --seeds"
            )
        coordinator.record("budget", seeds=settings.seeds)
        coordinator.carry_out(trainings)
        conclude(coordinator, data, recipe, settings)
        return coordinator.run


def _entries(history: History, settings: Settings) -> list[Record]:
    """One for each seed. A seed that failed in an earlier job is tried again, under a new number."""
    begun = {
        each["seed"]: each["trial"]
        for each in (*history.succeeded("final"), *history.running("final").values())
    }
    numbers = count(history.next_number("final"))
    shared = {"role": "trained", "architecture": settings.architecture, "needed": True}
    return [
        shared | {"seed": seed, "trial": begun[seed] if seed in begun else next(numbers)}
        for seed in range(settings.seed, settings.seed + settings.seeds)
    ]
