"""The CSV to which a benchmark appends each result, so that it can be stopped and run again."""

import csv
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hpcnas.csv_text import to_csv

Row = dict[str, Any]


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


class ResultsFile:
    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self._path, self._columns = path, columns
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(to_csv([], columns))
        with path.open(newline="") as file:
            if csv.DictReader(file).fieldnames != list(columns):
                sys.exit(f"{path} has other columns than this benchmark writes: choose another file")

    def find(self, cell: Row) -> dict[str, str] | None:
        """The first row that has all of the cell's values."""
        texts = dict(zip(cell, *csv.reader([to_csv([cell], [*cell], header=False).decode()]), strict=True))
        return next((row for row in read_rows(self._path) if texts.items() <= row.items()), None)

    def append(self, *rows: Row) -> None:
        with self._path.open("ab") as file:
            file.write(to_csv(rows, self._columns, header=False))
