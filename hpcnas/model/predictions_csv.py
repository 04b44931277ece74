"""Prints the answers of the predict command."""

import sys
from collections.abc import Iterable

from hpcnas.csv_text import printable, to_csv
from hpcnas.errors import InputError
from hpcnas.model.model import Prediction

_COLUMNS = ("file", "label", "confidence")


def print_predictions(predictions: Iterable[Prediction]) -> None:
    """Prints a CSV. An unreadable file has a row with no label, and the reason goes to standard error."""
    total = unreadable = 0
    for prediction in predictions:
        sys.stdout.buffer.write(to_csv([prediction._asdict()], _COLUMNS, header=not total))
        total += 1
        if prediction.error:
            unreadable += 1
            print(f"hpcnas: {printable(prediction.error)}", file=sys.stderr)
    sys.stdout.flush()
    if unreadable == total:
        raise InputError("no image could be read")
    if unreadable:
        print(
            f"hpcnas: {unreadable:,} of {total:,} files could not be read, and have no label", file=sys.stderr
        )
