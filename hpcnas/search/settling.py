"""Settles a run's settings, and which folder is its own."""

from itertools import count
from pathlib import Path
from typing import Any

from hpcnas.cluster import slurm
from hpcnas.errors import InputError
from hpcnas.runs.folder import read_about
from hpcnas.search.settings import MAY_CHANGE, Settings, flag, validate

RESULTS = Path("results")
_BEFORE_WARNING_S = 100.0  # the job scripts ask to be warned 30 s before the limit, and Slurm may add 60
_DEFAULT_S = {"sample": 120.0}
_USUAL_DEFAULT_S = 600.0


def settle(command: str, given: dict[str, Any]) -> Settings:
    """The settings that were given, over those of the run that they continue, over the defaults."""
    out = validate(given).out or _folder_in_job(command, given)
    about = read_about(Path(out)) if out else None
    if about and about["command"] != command:
        raise InputError(f"{out} holds a run of the {about['command']} command: choose another --out")
    earlier = about["settings"] if about else {}
    # A budget is given whole: a new --trials is not held back by the old --time.
    budget = {"time": None, "trials": None} if given.get("time") or given.get("trials") else {}
    settings = validate(earlier | budget | given | {"out": out}).resolved()
    changes = [
        f"{flag(name)} was {earlier[name]} and is now {value}"
        for name, value in _changes(settings, earlier).items()
        if name not in MAY_CHANGE
    ]
    if changes:
        raise InputError(f"cannot continue {out}: {'; '.join(changes)}. Undo that, or choose another --out")
    if command == "search" and not settings.time and not settings.trials:
        left_s = slurm.seconds_left()
        seconds = max(0.99 * left_s - _BEFORE_WARNING_S, left_s / 2) if left_s else None
        settings = settings.model_copy(
            update={"time": seconds or _DEFAULT_S.get(settings.data, _USUAL_DEFAULT_S)}
        )
    return settings


def _folder_in_job(command: str, given: dict[str, Any]) -> str | None:
    """Under Slurm. A requeued job finds its run again, and another command of that job gets its own."""
    if not (job := slurm.job_name()):
        return None
    settings = validate(given).resolved()

    def is_free_or_own(path: Path) -> bool:
        about = read_about(path)
        changed = _changes(settings, about["settings"]).keys() if about else set()
        # A time that was not given has been filled in from the job's limit.
        return not about or (about["command"] == command and changed <= {"time"} - given.keys())

    names = (f"{job}-{number}" if number > 1 else job for number in count(1))
    return next(str(RESULTS / name) for name in names if is_free_or_own(RESULTS / name))


def _changes(settings: Settings, earlier: dict[str, Any]) -> dict[str, Any]:
    now = settings.model_dump(mode="json")
    return {name: now[name] for name in now if name in earlier and _spelt(now[name]) != _spelt(earlier[name])}


def _spelt(value: Any) -> Any:
    """A strategy's options are text from --set, and numbers from a config file."""
    return {name: str(each).lower() for name, each in value.items()} if isinstance(value, dict) else value
