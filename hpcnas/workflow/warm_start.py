"""Reads earlier runs' trials.csv, also as a spreadsheet has saved it."""

import csv
import io
import math
from pathlib import Path

from hpcnas.architecture import parse
from hpcnas.errors import InputError

_NEEDED = {"architecture", "fitness"}


def read_evaluations(source: str) -> list[tuple[str, float | None]]:
    """Returns each row's architecture and fitness. `source` is the file, or the run's folder."""
    path = Path(source) / "trials.csv" if Path(source).is_dir() else Path(source)
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"cannot read {path} for --warm-start: {error.strerror}") from None
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        for row in reader:
            header = [name.strip().lower() for name in row]
            if _NEEDED.issubset(header):
                rows = (dict(zip(header, map(str.strip, row), strict=False)) for row in reader)
                found = [
                    _evaluation(row, f"{path}, line {reader.line_num}")
                    for row in rows
                    if row.get("architecture")
                    and row.get("status") != "out_of_time"
                    and not row.get("continues")  # a longer training's fitness would not compare
                ]
                if not found:
                    raise InputError(f"{path} has no results to learn from")
                return found
    raise InputError(f"{path} needs the columns architecture and fitness, as a run's trials.csv has them")


def _evaluation(row: dict[str, str], place: str) -> tuple[str, float | None]:
    try:
        architecture = str(parse(row["architecture"]))
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    written = row.get("fitness", "")
    if not written and row.get("status", "").lower() != "ok":
        return architecture, None
    try:
        fitness = float(written.replace(",", ".").removesuffix("%")) / (100 if written.endswith("%") else 1)
    except ValueError:
        fitness = math.nan
    if not 0 <= fitness <= 1:
        raise InputError(f"{place}: the fitness {written!r} is not a number from 0 to 1")
    return architecture, fitness
