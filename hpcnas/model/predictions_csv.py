"""Prints the answers of the predict command."""

import sys
from collections.abc import Iterable, Sequence

import numpy as np

from hpcnas.csv_text import printable, to_wide_csv
from hpcnas.errors import InputError
from hpcnas.model.model import Prediction
from hpcnas.model.predictions import probability_columns

_COLUMNS = ("file", "label", "confidence")


def print_predictions(predictions: Iterable[Prediction]) -> None:
    """Prints a CSV. An unreadable file has a row with no label, and the reason goes to standard error."""
    print_probabilities(((prediction, np.empty(0)) for prediction in predictions), ())


def print_probabilities(
    answers: Iterable[tuple[Prediction, np.ndarray | None]], class_names: Sequence[str]
) -> None:
    """Prints the same CSV, with a column for the probability of each class."""
    total = unreadable = 0
    columns = [*_COLUMNS, *probability_columns(class_names)]
    for prediction, probabilities in answers:
        row = prediction[: len(_COLUMNS)], probabilities
        if probabilities is None:
            row = (prediction.file, *[None] * (len(columns) - 1)), np.empty(0)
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
