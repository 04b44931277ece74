"""Reads and writes a run's folder."""

import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from hpcnas.atomic import write_atomically
from hpcnas.csv_text import to_csv
from hpcnas.errors import InputError
from hpcnas.runs import journal, tables
from hpcnas.runs.history import History, Record

FORMAT = 1

_OUTPUTS = (
    "journal.jsonl",
    "trials.csv",
    "summary.csv",
    "pareto.csv",
    "report.html",
    "figures",
    "best",
    "front",
    "weights",
)


def read_versioned(path: Path) -> dict[str, Any]:
    """Reads run.json or model.json."""
    try:
        content = json.loads(path.read_bytes())
        version = int(content["format"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged, or was not written by hpcnas") from None
    if version > FORMAT:
        raise InputError(f"{path} has format {version}, and this hpcnas reads up to {FORMAT}: upgrade it")
    return content


def write_versioned(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, json.dumps(content | {"format": FORMAT}, indent=2).encode() + b"\n")


def read_about(path: Path) -> dict[str, Any] | None:
    """The content of run.json, if the folder holds a run."""
    return read_versioned(path / "run.json") if (path / "run.json").is_file() else None


class Run:
    """A run as it stands on disk. Opening it changes nothing, so it is safe while a job is writing."""

    def __init__(self, path: Path) -> None:
        about = read_about(path)
        if about is None:
            raise InputError(f"{path} is not a run's folder: it has no run.json")
        self.path, self.about, self.history = path, about, History()
        self._weights = path.resolve() / "weights"
        for event in journal.read(path / "journal.jsonl"):
            self.history.apply(event)

    def weights_of(self, trial: int, purpose: str = "final") -> Path:
        return self._weights / f"{purpose}-{trial}.safetensors"


class LiveRun(Run):
    """The run of the one job that holds the folder's lock."""

    def __init__(self, path: Path, about: dict[str, Any]) -> None:
        """`about` is this job's. An earlier one stays until `adopt_settings`: the job may do nothing."""
        if read_about(path) is None:
            write_versioned(path / "run.json", about)
        self._own_about = about
        self._journal = journal.Journal(path / "journal.jsonl")
        super().__init__(path)
        self.write_tables()

    def record(self, *events: journal.Event) -> None:
        """The journal comes first: whatever a user or a strategy has seen is already on disk."""
        if not events:
            return
        self._journal.append(list(events), durable=any(event["event"] != "dispatch" for event in events))
        for event in events:
            self.history.apply(event)
        results = [event for event in events if event["event"] == "result"]
        if any(each["purpose"] in ("final", "test") for each in results):
            self._write("summary.csv", tables.summary_rows(self.history), tables.SUMMARY)
        rows = [
            self.history.finished("search")[each["trial"]] for each in results if each["purpose"] == "search"
        ]
        if rows and not (self.path / "trials.csv").exists():
            self.write_tables()
        elif rows:
            with (self.path / "trials.csv").open("ab") as file:
                file.write(to_csv(rows, tables.TRIALS, header=False))

    def adopt_settings(self) -> None:
        self.update_about(**self._own_about)

    def update_about(self, **more: Any) -> None:
        self.about |= more
        write_versioned(self.path / "run.json", self.about)

    def write_tables(self) -> None:
        self._write("trials.csv", self.history.finished("search").values(), tables.TRIALS)
        self._write("summary.csv", tables.summary_rows(self.history), tables.SUMMARY)
        self._write("pareto.csv", tables.pareto_rows(self.history), tables.PARETO)

    def _write(self, name: str, rows: Iterable[Record], columns: Sequence[str]) -> None:
        write_atomically(self.path / name, to_csv(rows, columns))

    def prune(self) -> None:
        """Once the winner is in `best/`, the other weights and checkpoints only take up room."""
        shutil.rmtree(self._weights, ignore_errors=True)


@contextmanager
def claim(path: Path) -> Iterator[None]:
    """Makes the folder and keeps other jobs out of it. The lock ends with its process, however that ends."""
    if read_about(path) is None and (taken := [name for name in _OUTPUTS if (path / name).exists()]):
        raise InputError(
            f"{path} is not a run's folder, and its {taken[0]} would be overwritten: choose another --out"
        )
    lock = FileLock(path / ".lock", blocking=False)
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(
            f"another job is running in {path}: wait for it, or choose another --out. "
            "(On a file system without locks, a killed job leaves .lock there: delete it.)"
        ) from None
    except OSError as error:
        raise InputError(f"cannot write to {path}: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()
