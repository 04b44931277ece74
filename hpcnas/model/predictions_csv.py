"""Prints the answers of the predict command."""

import sys
from collections.abc import Iterable

import numpy as np

from hpcnas.csv_text import printable, to_wide_csv
from hpcnas.errors import InputError
from hpcnas.model.model import Model
from hpcnas.model.predictions import probability_columns

_COLUMNS = ("file", "label", "confidence")


def print_predictions(model: Model, paths: Iterable[str], with_probabilities: bool = False) -> None:
    """Prints a CSV. An unreadable file has a row with no label, and the reason goes to standard error."""
    total = unreadable = 0
    columns = [*_COLUMNS, *probability_columns(model.class_names if with_probabilities else ())]
    for prediction, probabilities in model.file_probabilities(paths):
        row: tuple[tuple, np.ndarray]
        if probabilities is None:
            row = (prediction.file, *[None] * (len(columns) - 1)), np.empty(0)
        else:
            row = prediction[: len(_COLUMNS)], probabilities[: len(columns) - len(_COLUMNS)]
        sys.stdout.buffer.write(to_wide_csv([row], () if total else columns))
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
