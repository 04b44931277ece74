"""What the predict command prints."""

import os
import sys
from collections.abc import Iterable

from hpcnas.csv_text import to_csv
from hpcnas.errors import InputError
from hpcnas.model.model import Prediction

_COLUMNS = ("file", "label", "confidence")


def print_predictions(predictions: Iterable[Prediction]) -> None:
    """An unreadable file keeps its row, with no label, and the reason goes to standard error."""
    total = unreadable = 0
    for each in predictions:
        file = os.fsencode(each.file).decode(errors="backslashreplace")  # a name need not be UTF-8
        sys.stdout.buffer.write(to_csv([each._asdict() | {"file": file}], _COLUMNS, header=not total))
        total += 1
        if each.error:
            unreadable += 1
            print(f"hpcnas: {each.error}", file=sys.stderr)
    sys.stdout.flush()
    if unreadable == total:
        raise InputError("no image could be read")
    if unreadable:
        print(
            f"hpcnas: {unreadable:,} of {total:,} files could not be read, and have no label", file=sys.stderr
        )
