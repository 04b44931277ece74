"""Tells hpcnas's files from the user's by their content, in a run's folder that has no manifest.

That is a folder of format 1, or a copy that lacks the hidden files.
"""

import base64
import csv
import io
import json
from contextlib import suppress
from pathlib import Path

from hpcnas.csv_text import to_csv
from hpcnas.runs import saved_model, tables
from hpcnas.runs.history import History
from hpcnas.runs.info import RunInfo

_SIGNATURE = b"Written by hpcnas"  # at the foot of every report


def looks_own(folder: Path, name: str, info: RunInfo, history: History) -> bool:
    """Says whether a file that has one of hpcnas's names also has what hpcnas would have written there."""
    path = folder / name
    if not path.is_file():
        return False
    if name == "summary.csv":
        return _adds_nothing(path, to_csv(tables.summary_cells(history), tables.SUMMARY))
    if name in ("trials.csv", "pareto.csv"):
        rows = (tables.with_latency(trial, history) for trial in history.finished("search").values())
        return _adds_nothing(path, to_csv(rows, (*tables.TRIALS, "latency_ms")))
    if name == "report.html":
        return _SIGNATURE in path.read_bytes()
    if name.startswith("figures/"):
        return _is_reports_figure(path, folder / "report.html")
    if path.name == saved_model.CARD:
        with suppress(ValueError, KeyError, TypeError):
            return tuple(json.loads(path.read_bytes())["class_names"]) == info.data.class_names
        return False
    return True


def _adds_nothing(table: Path, from_journal: bytes) -> bool:
    """Says whether the journal has every cell of a table, which may be older and have fewer columns."""
    known = {row["trial"]: row for row in csv.DictReader(io.StringIO(from_journal.decode()))}
    rows = csv.DictReader(io.StringIO(table.read_text("utf-8", "replace")))
    with suppress(csv.Error):
        return "trial" in (rows.fieldnames or ()) and all(
            # A finalist's role changes when it wins.
            not cell or column == "role" or known.get(row["trial"], {}).get(column) == cell
            for row in rows
            for column, cell in row.items()
        )
    return False


def _is_reports_figure(figure: Path, report: Path) -> bool:
    """Says whether Matplotlib drew a figure and the report, if there still is one, shows it."""
    page, png = report.read_bytes() if report.is_file() else b"", figure.with_suffix(".png")
    is_shown = _SIGNATURE not in page or not png.is_file() or base64.b64encode(png.read_bytes()) in page
    return is_shown and b"Matplotlib" in figure.read_bytes()
