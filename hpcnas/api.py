"""A search from Python."""

import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from time import monotonic
from typing import Any

from numpy.typing import ArrayLike

from hpcnas.cluster.launch import run_on_rank_zero
from hpcnas.cluster.protocol import Pool
from hpcnas.config.settings import SEARCH_SETTINGS
from hpcnas.data import from_arrays
from hpcnas.engine.progress import Display
from hpcnas.errors import InputError
from hpcnas.model import Model, load
from hpcnas.model.metrics import read_scores
from hpcnas.runs.run import TEST_METRICS, Run
from hpcnas.runs.saved_model import CARD, ENSEMBLE
from hpcnas.runs.tables import SUMMARY, TRIALS, summary_cells, winner_of
from hpcnas.workflow.entry import start_run


@dataclass(frozen=True)
class Result:
    """A finished search. The accuracies are the fully trained winner's, from 0 to 1."""

    folder: Path
    winner: str
    params: int
    flops: int
    val_accuracy: float
    test_accuracy: float | None  # None if the test images could not be scored
    metric: str  # by which the winner was chosen
    test_score: float | None  # in that metric

    @cached_property
    def model(self) -> Model:
        return load(self.folder)

    @cached_property
    def ensemble(self) -> Model | None:
        """The ensemble, if the run trained several networks fully."""
        return load(self.folder / ENSEMBLE) if (self.folder / ENSEMBLE / CARD).is_file() else None

    @cached_property
    def trials(self) -> list[dict[str, Any]]:
        """The rows of trials.csv, with numbers as numbers, as `pandas.DataFrame` takes them."""
        return _rows(map(vars, Run(self.folder).history.finished("search").values()), TRIALS)

    @cached_property
    def summary(self) -> list[dict[str, Any]]:
        """The rows of summary.csv."""
        return _rows(summary_cells(Run(self.folder).history), SUMMARY)

    @cached_property
    def metrics(self) -> list[dict[str, Any]]:
        """The rows of test-metrics.csv."""
        return [score.row() for score in read_scores(self.folder / TEST_METRICS)]


def _rows(rows: Iterable[dict[str, Any]], columns: Sequence[str]) -> list[dict[str, Any]]:
    return [{column: row.get(column) for column in columns} for row in rows]


def search(
    data: str | Path | ArrayLike | None = None,
    labels: ArrayLike | None = None,
    *,
    val: tuple[ArrayLike, ArrayLike] | None = None,
    test: tuple[ArrayLike, ArrayLike] | None = None,
    groups: ArrayLike | None = None,
    out: str | Path | None = None,
    time: str | float | None = None,
    trials: int | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Result | None:
    """Finds and trains the best network for some images, as `python -m hpcnas` does.

    `data` is a data set's name or path, or an array of images with their `labels`. With arrays, `val` and
    `test` are (images, labels), and images of one of the `groups` stay on one side of a split.
    `time` is seconds or text such as "10m". The other settings are the flags, as in `max_params=100_000`.

    Under mpirun every rank must call it. Rank 0's arguments count, and rank 0 gets the result or the
    exception; the other ranks train its candidates, and get None.
    """
    launched = monotonic()
    arrays = {"labels": labels, "val": val, "test": test, "groups": groups}
    outcome: Result | Exception | None = None

    def lead(pool: Pool | None) -> int:
        nonlocal outcome
        if pool:
            _end_all_ranks_on_a_crash()
        try:
            given = _given(settings | {"out": out, "time": time, "trials": trials})
            outcome = _result(_search(data, arrays, given, pool, launched, Display(quiet)))
        except Exception as error:  # raised below, once the other ranks have been released
            outcome = error
        return 0

    run_on_rank_zero(lead, launched)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    """Returns the settings as the command line would give them."""
    if unknown := [name for name in settings if name not in SEARCH_SETTINGS]:
        raise InputError(f"there is no setting {unknown[0]!r}: choose from {', '.join(SEARCH_SETTINGS)}")
    return {
        name: os.fspath(value) if isinstance(value, os.PathLike) else value
        for name, value in settings.items()
        if value is not None
    }


def _search(
    data: Any,
    arrays: dict[str, Any],
    given: dict[str, Any],
    pool: Pool | None,
    launched: float,
    display: Display,
) -> Run:
    if data is None or isinstance(data, str | os.PathLike):
        if extra := [name for name, value in arrays.items() if value is not None]:
            raise InputError(f"`{extra[0]}` goes with an array of images; a path or name brings its own")
        if data is not None:
            # Path("./mnist") forgets its "./", and would be taken for the standard data set.
            given["data"] = data if isinstance(data, str) else str(Path(data).expanduser().absolute())
        return start_run("search", given, pool, launched, display)
    if arrays["labels"] is None:
        raise InputError("an array of images needs labels, as in search(images, labels)")
    given["data"] = "arrays"
    return start_run(
        "search", given, pool, launched, display, lambda options: from_arrays(data, **arrays, options=options)
    )


def _result(run: Run) -> Result:
    row = winner_of(run.history)
    assert row
    final = row.final
    scores = final.accuracy or 0.0, row.test_accuracy, run.info.metric, row.test_fitness
    return Result(run.path.absolute(), final.architecture, final.params, final.flops, *scores)


def _end_all_ranks_on_a_crash() -> None:
    """If rank 0's script died alone, the others would wait for ever in its next search."""
    from hpcnas.cluster.mpi import WORLD

    show = sys.excepthook

    def show_and_abort(*exception: Any) -> None:
        show(*exception)
        sys.stdout.flush()
        sys.stderr.flush()
        WORLD.Abort(1)

    sys.excepthook = show_and_abort
