"""Merges the settings that were given with those of the run that they continue, and finds its folder."""

import shlex
from itertools import count
from pathlib import Path
from typing import Any

from hpcnas.architecture import blocks
from hpcnas.cluster import slurm
from hpcnas.config.settings import Settings, WorkerSettings, flag, validate
from hpcnas.errors import InputError
from hpcnas.runs.info import Command, RunInfo, read_info
from hpcnas.runs.run import Run
from hpcnas.training.metric_names import default_metric

RESULTS = Path("results")
_BEFORE_WARNING_S = 100.0  # the job scripts ask to be warned 30 s before the limit, and Slurm may add 60
_DEFAULT_S = {"sample": 120.0}
_USUAL_DEFAULT_S = 600.0
# The others decide what a fitness means, or what was searched. Data and models are compared by content.
_MAY_CHANGE = {
    *("data", "model", "out", "time", "trials", "seeds", "warm_start", "blocks"),
    *WorkerSettings.model_fields.keys() - {"trainer"},
}
_NAMES_OF_CODE = ("strategy", "space", "trainer")


class CodeNotNamed(InputError):
    """A run needs code that the command did not name. `finished` is the run, if it has nothing to do."""

    def __init__(self, message: str, finished: Run | None) -> None:
        super().__init__(message)
        self.finished = finished


def resolve(command: Command, given: dict[str, Any]) -> Settings:
    """Returns the settings that were given, over those of the run that they continue, over the defaults."""
    out = validate(given).out or _folder_in_job(command, given)
    earlier = read_info(Path(out)) if out else None
    if earlier:
        if earlier.command != command:
            raise InputError(f"{out} holds a run of the {earlier.command} command: choose another --out")
        _check_code_is_named(Path(str(out)), earlier, given)
    # A budget is given whole: a new --trials is not held back by the old --time.
    budget = {"time": None, "trials": None} if given.get("time") or given.get("trials") else {}
    settings = validate(
        (earlier.settings if earlier else {}) | budget | {"blocks": []} | given | {"out": out}
    )
    settings = settings.with_preset()
    if earlier and (
        changes := [
            f"{flag(name)} was {was} and is now {now}"
            for name, (was, now) in _changes(settings, earlier).items()
            if name not in _MAY_CHANGE
        ]
    ):
        raise InputError(f"cannot continue {out}: {'; '.join(changes)}. Undo that, or choose another --out")
    return with_default_budget(settings) if command == "search" else settings


def with_default_budget(settings: Settings) -> Settings:
    """Gives a search that has no budget the time that is left in the Slurm job, or else a few minutes."""
    if settings.time or settings.trials:
        return settings
    left_s = slurm.seconds_left()
    seconds = max(0.99 * left_s - _BEFORE_WARNING_S, left_s / 2) if left_s else None
    return settings.model_copy(update={"time": seconds or _DEFAULT_S.get(settings.data, _USUAL_DEFAULT_S)})


def _check_code_is_named(path: Path, earlier: RunInfo, given: dict[str, Any]) -> None:
    """Refuses code that only a run's folder names, since anyone may have written that folder."""
    code = {name: value for name in _NAMES_OF_CODE if (value := earlier.settings.get(name))}
    flags = [
        f"{flag(name)} {shlex.quote(value)}"
        for name, value in code.items()
        if name not in given and (":" in value or name == "trainer")
    ]
    if modules := [name for name in earlier.settings.get("blocks", ()) if name not in blocks.user_modules()]:
        flags.append(f"--blocks {shlex.join(modules)}")
    if flags:
        run = Run(path)
        raise CodeNotNamed(
            f"{path} was run with code that is not part of hpcnas, and a folder cannot ask for that to be "
            f"imported. If you trust it, repeat {' '.join(flags)}",
            run if run.history.done and given.keys() <= {"out"} else None,
        )


def _folder_in_job(command: Command, given: dict[str, Any]) -> str | None:
    """Names the folder under Slurm: a requeued job finds its run again, and another command gets its own."""
    if not (job := slurm.job_name()):
        return None
    settings = validate(given).with_preset()

    def is_free_or_own(path: Path) -> bool:
        if not (earlier := read_info(path)):
            return True
        # A time that was not given has been filled in from the job's limit.
        return earlier.command == command and _changes(settings, earlier).keys() <= {"time"} - given.keys()

    names = (f"{job}-{number}" if number > 1 else job for number in count(1))
    return next(str(RESULTS / name) for name in names if is_free_or_own(RESULTS / name))


def _changes(settings: Settings, earlier: RunInfo) -> dict[str, tuple[Any, Any]]:
    """Returns the earlier and the present value of each setting that differs."""
    before = Settings().model_dump(mode="json") | earlier.settings | {"metric": earlier.metric}
    now = settings.model_dump(mode="json", exclude={"out"}) | {
        "metric": settings.metric or default_metric(earlier.data.imbalanced)
    }
    return {name: (before[name], now[name]) for name in now if _spelt(now[name]) != _spelt(before[name])}


def _spelt(value: Any) -> Any:
    """A strategy's options are text from --set, and numbers from a config file."""
    return {name: str(value[name]).lower() for name in value} if isinstance(value, dict) else value
