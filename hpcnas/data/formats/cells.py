"""Reads the headings and cells of a table, in the forms in which people and programs save one."""

import csv
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from hpcnas.data import limits
from hpcnas.data.files import is_image
from hpcnas.data.formats.headings import candidates
from hpcnas.data.labels import clean
from hpcnas.errors import InputError

SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl")
_DELIMITERS = ",;\t|"
_MOST_TITLE_LINES = 50
_START_BYTES = 2**16

Line = tuple[int, list[str]]  # a row's cells, after the number of its first line


@dataclass(frozen=True)
class Cells:
    """Holds a table's headings and rows, as text."""

    path: Path
    headings: list[str]
    lines: list[Line]
    delimiter: str
    is_utf8: bool
    flaw: str | None
    """Why the rest of the file could not be read."""

    def column(self, index: int) -> list[str]:
        """Returns a column's cells, which are empty where a row is too short."""
        return [cells[index] if index < len(cells) else "" for _, cells in self.lines]

    def refuse_if_flawed(self) -> None:
        """Refuses a table that could not be read to its end."""
        if not self.is_utf8:
            raise InputError(f"{self.path} is not UTF-8 text. Save it as 'CSV UTF-8'.")
        if self.flaw:
            raise InputError(self.flaw)


def read(path: Path, only_start: bool = False) -> Cells:
    """Reads a table up to its first flaw, since one that merely lies among the images may hold anything."""
    if not only_start:
        limits.check(
            path.stat().st_size, limits.FILE_BYTES, f"Bytes in {path}", "List file names, not pixels."
        )
    with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        text = file.read(_START_BYTES).splitlines(keepends=True) if only_start else file.readlines()
    is_utf8 = not re.search("[\0\udc80-\udcff]", "".join(text))
    if path.suffix.lower() == ".jsonl":
        delimiter, headings, rows = ",", *_json_lines(path, text)
    else:
        delimiter, start, headings = _find_header(text)
        rows = _csv_lines(path, text, delimiter, start)

    lines, flaw = [], None
    try:
        for line, cells in rows:
            if any(cells) and cells != headings:  # joined files repeat their headings
                lines.append((line, cells))
    except InputError as error:
        flaw = str(error)
    return Cells(path, headings, lines, delimiter, is_utf8, flaw)


def _csv_lines(path: Path, text: list[str], delimiter: str, start: int) -> Iterator[Line]:
    reader = csv.reader(islice(text, start, None), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for cells in reader:
            yield line, [clean(cell) for cell in cells]
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: a quote is out of place ({error}). Mend the quotes."
        ) from error


def _json_lines(path: Path, text: list[str]) -> tuple[list[str], Iterator[Line]]:
    """Returns the headings, which are the keys of all the lines, and the rows of a JSON Lines file."""

    def record(number: int, line: str) -> dict[str, object]:
        try:
            return dict(json.loads(line))
        except (ValueError, TypeError) as error:
            raise InputError(
                f"{path}, line {number}: this is not a JSON object. Mend or remove it."
            ) from error

    def cells(values: dict[str, object]) -> list[str]:
        return ["" if values.get(key) is None else clean(str(values[key])) for key in headings]

    filled = [(number, line) for number, line in enumerate(text, 1) if line.strip()]
    keys = record(*filled[0]) if filled else {}
    with suppress(InputError):  # reading the rows reports it
        for number, line in filled:
            keys |= record(number, line)
    headings = list(keys)
    return headings, ((number, cells(record(number, line))) for number, line in filled)


def _find_header(text: list[str]) -> tuple[str, int, list[str]]:
    """Returns the delimiter, the index of the first line of data, and the headings."""
    top = [
        (delimiter, index, _split(line, delimiter))
        for index, line in enumerate(text[:_MOST_TITLE_LINES])
        for delimiter in _DELIMITERS + " "
    ]
    top = [(delimiter, index, cells) for delimiter, index, cells in top if len(cells) > 1 and any(cells)]
    headed = [(delimiter, index + 1, cells) for delimiter, index, cells in top if delimiter != " "]
    for found in headed:
        if candidates("file", found[2]) and candidates("label", found[2]):
            return found

    for delimiter, index, cells in top:
        if any(map(is_image, cells)):
            above = [
                row for row in top if row[0] == delimiter and row[1] < index and len(row[2]) >= len(cells)
            ]
            # A line of units may lie between the headings and the data.
            above = [row for row in above if candidates("file", row[2])] or above
            if above:
                return delimiter, above[-1][1] + 1, above[-1][2]
            # Tiny ImageNet follows the class with a bounding box, but "grade 1" may be a class.
            box = not re.fullmatch(r"[\d.]+", cells[1]) and all(map(str.isdigit, filter(None, cells[2:])))
            box &= delimiter != " " or len([*filter(None, cells[2:])]) == 4
            if is_image(cells[0]) and (not any(cells[2:]) or box):
                return delimiter, index, ["file", "label", *[""] * (len(cells) - 2)]
            return delimiter, index, ["file" if is_image(cell) else "" for cell in cells]
    named = [found for found in headed if candidates("file", found[2])]
    return next(iter(named or headed), (",", 0, []))


def _split(line: str, delimiter: str) -> list[str]:
    try:
        return [
            clean(cell) for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        ]
    except csv.Error:
        return []
