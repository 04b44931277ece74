"""Writes CSV files in which users' text stays text, and gets that text back from them."""

import csv
import io
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

# What a spreadsheet would run. A signed number, such as the label -1, is no formula.
_FORMULA = re.compile(r"[=@\t\r]|[+-](?!\d+(\.\d+)?\Z)")


def to_csv(rows: Iterable[Mapping[str, Any]], columns: Sequence[str], header: bool = True) -> bytes:
    """Returns the rows as UTF-8, with an apostrophe before any text that a spreadsheet would run."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    if header:
        writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    return printable(text.getvalue()).encode()


def to_wide_csv(rows: Iterable[tuple[Sequence[Any], Any]], columns: Sequence[str] = ()) -> bytes:
    """Returns as CSV, like `to_csv`, rows that are a few cells and then an array of probabilities.

    The probabilities keep seven digits however small they are, since a logarithm of them may be wanted.
    """
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([map(_cell, columns)] if columns else [])
    writer = csv.writer(text, lineterminator="")
    for cells, numbers in rows:
        writer.writerow(map(_cell, cells))
        text.write(",%.7g" * len(numbers) % tuple(numbers.tolist()) + "\n")
    return printable(text.getvalue()).encode()


def printable(text: str) -> str:
    r"""Spells out the bytes of a file's or folder's name that are not UTF-8, as in caf\xe9."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def name_on_disk(text: str) -> str:
    """Turns the bytes that `printable` spelled out back into a file's name."""
    return re.sub(r"\\x([89a-f][0-9a-f])", lambda match: os.fsdecode(bytes.fromhex(match[1])), text)


def without_apostrophe(cell: str) -> str:
    """Removes the apostrophe that `to_csv` puts before a formula."""
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell, 1) else cell


def _cell(value: Any) -> Any:
    """Rounds a float, and puts an apostrophe before text that looks like a formula."""
    if isinstance(value, float):
        return round(value, 6)
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
