"""Reads and writes a run's folder."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from safetensors import SafetensorError, safe_open

from hpcnas.atomic import write_atomically
from hpcnas.csv_text import to_csv
from hpcnas.errors import InputError
from hpcnas.runs import journal, ownership, saved_model, tables
from hpcnas.runs.events import Dispatch, Event, Result, Trial
from hpcnas.runs.history import History
from hpcnas.runs.info import RunInfo, read_info
from hpcnas.runs.lock import RunLock, lock_run
from hpcnas.runs.ranking import best_first
from hpcnas.runs.recognition import looks_own

# The folders that a run makes in its own.
FOLDERS = (saved_model.BEST, saved_model.ENSEMBLE, "figures", "front", "tables", "weights")
TEST_PREDICTIONS, TEST_METRICS, IMAGES_PAGE = "test-predictions.csv", "test-metrics.csv", "images.html"
_JOURNAL = "journal.jsonl"
_FIGURES = ("progress", "pareto", "architecture", "learning-curve", "confusion", "timeline")
_LATER_FIGURES = ("roc", "precision-recall", "reliability")
_FORMAT_1_FILES = (
    *("trials.csv", "summary.csv", "pareto.csv", "report.html"),
    *(f"figures/{figure}.{kind}" for figure in _FIGURES for kind in ("png", "pdf")),
    *(f"best/{name}" for name in (saved_model.CARD, saved_model.WEIGHTS)),
)
_FILES = (
    *(*_FORMAT_1_FILES, "splits.csv", f"best/{saved_model.TRAINED_ON}"),
    *(f"figures/{figure}.{kind}" for figure in _LATER_FIGURES for kind in ("png", "pdf")),
    *(f"ensemble/{name}" for name in (saved_model.CARD, saved_model.WEIGHTS, saved_model.TRAINED_ON)),
)
# Nothing tells these from the user's, so in a folder with no manifest they are never overwritten.
_EVIDENCE = (TEST_PREDICTIONS, TEST_METRICS, IMAGES_PAGE, "methods.txt", "methods.tex")


class Run:
    """A run as it stands on disk. Opening it changes nothing, so it is safe while a job is writing."""

    def __init__(self, path: Path) -> None:
        info = read_info(path)
        if info is None:
            raise InputError(f"{path} is not a run's folder: it has no run.json")
        self.path, self.info, self.history = path, info, History()
        self._weights = path.resolve() / "weights"
        for event in journal.read(path / _JOURNAL):
            self.history.apply(event)

    def weights_of(self, trial: int, purpose: str = "final") -> Path:
        """Returns the file in which a worker leaves that trial's weights."""
        return self._weights / f"{self.info.id}{purpose}-{trial}.safetensors"

    def fittest_kept_candidate(self) -> Trial | None:
        """Returns the fittest trial of the search whose weights are still on disk."""
        kept = set(self._weights.glob("*search-*.safetensors"))
        fittest_first = (
            sorted(self.history.succeeded("search"), key=lambda trial: -trial.score) if kept else []
        )
        return next(
            (trial for trial in fittest_first if self.weights_of(trial.trial, "search") in kept), None
        )

    def saved_winner(self) -> Trial | None:
        """Returns the full training that `best/` holds, even if the journal's line about it is lost."""
        history, best = self.history, self.path / saved_model.BEST
        if not all((best / name).is_file() for name in (saved_model.CARD, saved_model.WEIGHTS)):
            return None
        try:
            saved = saved_model.read_card(best).architecture
        except InputError:
            return None
        named = history.finished("final").get(history.winner) if history.winner is not None else None
        if named and named.architecture == saved:
            return named
        pruned = (final for final in history.succeeded("final") if not self.weights_of(final.trial).exists())
        return next((final for final in best_first(pruned) if final.architecture == saved), None)

    def has_weights_of(self, final: Trial) -> bool:
        """Says whether a full training succeeded, and its weights are still on disk."""
        return final.status == "ok" and (
            self.weights_of(final.trial).exists() or final is self.saved_winner()
        )

    def front(self) -> list[Trial]:
        """Returns the candidates of pareto.csv."""
        front = tables.pareto_front(self.history, self.size_of, self.info.settings["pareto"])
        return [trial for trial in front if self.size_of(trial) < math.inf]

    @cached_property
    def pareto_cost(self) -> str:
        return self.info.settings.get("pareto_cost") or "params"

    def size_of(self, trial: Trial) -> float:
        """Returns a trial's cost on the Pareto front. Until latencies are measured, FLOPs stand in."""
        if self.pareto_cost == "latency" and (latencies_s := self.history.findings.latencies_s):
            return latencies_s.get(trial.architecture, math.inf)
        return trial.params if self.pareto_cost == "params" else trial.flops

    def recognise_own_files(self) -> None:
        """Gives a folder of format 1, or a copy that lacks the hidden files, a manifest."""
        names = _FILES if self.info.data.format > 1 else _FORMAT_1_FILES
        ownership.adopt(
            self.path, (name for name in names if looks_own(self.path, name, self.info, self.history))
        )


def check_room_for_run(path: Path) -> None:
    """Refuses a folder in which the user has a file under a name that the run needs."""
    if read_info(path):
        return
    not_folders = [name for name in FOLDERS if not (path / name).is_dir()]
    if taken := ownership.never_written(path, [_JOURNAL, *_FILES, *_EVIDENCE, *not_folders]):
        raise InputError(
            f"{path} is not a run's folder, and its {taken[0]} would be overwritten: choose another --out"
        )


class LiveRun(Run):
    """A run that this job may write to, since it holds the folder's lock. Every write checks the lock."""

    def __init__(self, path: Path, info: RunInfo, lock: RunLock, say: Callable[[str], None]) -> None:
        """Opens the run, or begins it with `info`. An existing run.json is left as it is."""
        self.lock, self._say = lock, say
        if read_info(path) is None:
            write_atomically(path / "run.json", info.to_bytes())
        self._journal = journal.Journal(path / _JOURNAL)
        super().__init__(path)
        self.recognise_own_files()
        self.write_tables()
        for file in self._own_weights():
            if file.suffix == ".safetensors" and _is_cut_short(file):
                file.unlink()  # so that it is trained again, and never becomes the saved model

    def record(self, *events: Event) -> None:
        """Journals the events, and only then shows them: whatever anyone has seen is already on disk."""
        if not events:
            return
        self.lock.check()
        self._journal.append(events, durable=not all(isinstance(event, Dispatch) for event in events))
        for event in events:
            self.history.apply(event)
        results = [event for event in events if isinstance(event, Result)]
        if any(result.purpose in ("final", "test") for result in results):
            self.write({"summary.csv": self._summary()})
        if candidates := [result.trial for result in results if result.purpose == "search"]:
            self._append_trials(candidates)

    def write(self, files: Mapping[str, bytes], as_a_set: bool = False) -> None:
        """Writes files into the folder, as `ownership.write_owned` does."""
        self.lock.check()
        for kept in ownership.write_owned(self.path, files, as_a_set):
            self._say(f"A file that you had changed was in the way, and is kept as {kept}")

    def remove(self, names: Iterable[str]) -> None:
        """Deletes files that are out of date, unless the user has changed them."""
        self.lock.check()
        ownership.remove_owned(self.path, names)

    def write_afterwards(self, files: Mapping[str, bytes], stale: Iterable[str] = ()) -> None:
        """Takes the lock again after the job has released it, to write files and remove the `stale` ones."""
        found = read_info(self.path)
        if not found or (found.id, found.data.fingerprint) != (self.info.id, self.info.data.fingerprint):
            raise InputError(f"{self.path} no longer holds this run")
        with lock_run(self.path) as self.lock:
            self.write(files)
            self.remove(stale)

    def write_info(self, info: RunInfo) -> None:
        """Replaces run.json."""
        self.lock.check()
        write_atomically(self.path / "run.json", info.to_bytes())
        self.info = info

    def write_tables(self) -> None:
        """Writes trials.csv, summary.csv and pareto.csv anew."""
        trials = to_csv(map(vars, self.history.finished("search").values()), tables.TRIALS)
        front = to_csv((tables.with_latency(trial, self.history) for trial in self.front()), tables.PARETO)
        self.write({"trials.csv": trials, "summary.csv": self._summary(), "pareto.csv": front})
        self._trials_bytes = len(trials)

    def write_splits(self, rows: Iterable[Mapping[str, object]]) -> None:
        """Writes splits.csv, unless there is one: a run's splits never change."""
        if not (self.path / "splits.csv").exists():
            self.write({"splits.csv": to_csv(rows, tables.SPLITS)})

    def drop_weights(self, candidate: int) -> None:
        """Deletes the weights of a trial of the search."""
        self.weights_of(candidate, "search").unlink(missing_ok=True)

    def prune(self) -> None:
        """Deletes this run's weights and checkpoints, which only take up room once the winner is saved."""
        self.lock.check()
        for file in self._own_weights():
            file.unlink(missing_ok=True)
        with suppress(OSError):  # the user has put files there
            self._weights.rmdir()

    def _own_weights(self) -> list[Path]:
        """Lists the files in `weights/` that this run's workers have written."""
        stem = rf"{re.escape(self.info.id)}(probe|search|final|start|backbone|features|pretrained)-\d+"
        own = rf"\.?{stem}\.(safetensors|checkpoint|(val|test|examples|frozen)\.npy)(\.\d+\.partial)?"
        return [file for file in self._weights.glob("*") if re.fullmatch(own, file.name)]

    def _summary(self) -> bytes:
        return to_csv(tables.summary_cells(self.history), tables.SUMMARY)

    def _append_trials(self, numbers: list[int]) -> None:
        path, finished = self.path / "trials.csv", self.history.finished("search")
        if not path.is_file() or path.stat().st_size != self._trials_bytes:  # the user has changed it
            self.write_tables()
            return
        with path.open("ab") as file:
            rows = (vars(finished[number]) for number in numbers)
            self._trials_bytes += file.write(to_csv(rows, tables.TRIALS, header=False))


def _is_cut_short(weights: Path) -> bool:
    """Says whether a file is empty, or begins as safetensors and cannot be read, as after a broken copy.

    A file of any other form counts as whole, since a trainer of the user's own may write what it likes.
    """
    with weights.open("rb") as file:
        start = file.read(8)
    if start and 0 not in start:  # safetensors begin with their header's length, whose high bytes are 0
        return False
    try:
        with safe_open(weights, "numpy"):
            return False
    except SafetensorError:
        return True
