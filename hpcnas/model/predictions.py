"""A model's answers on labelled images, as predictions.csv holds them."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from hpcnas.csv_text import printable, to_wide_csv, without_apostrophe

_COLUMNS = ("file", "label", "predicted")


@dataclass(frozen=True)
class Predictions:
    """A model's probabilities for some labelled images."""

    files: Sequence[str | int]
    """Each image's path, or its row in the array that held it."""
    labels: np.ndarray
    """[images]: indices into `class_names`."""
    probabilities: np.ndarray
    """[images, classes]."""
    class_names: Sequence[str]
    groups: np.ndarray | None = None
    """[images]: those with the same number are not independent, such as one patient's."""

    @property
    def answers(self) -> np.ndarray:
        return self.probabilities.argmax(1)

    @property
    def confidences(self) -> np.ndarray:
        return self.probabilities.max(1)

    @cached_property
    def group_numbers(self) -> np.ndarray:
        """Each image's group, numbered from 0 without gaps. An independent image is a group of its own."""
        if self.groups is None:
            return np.arange(len(self.labels))
        return np.unique(self.groups, return_inverse=True)[1]

    @property
    def group_count(self) -> int:
        return int(self.group_numbers.max()) + 1

    @property
    def has_groups(self) -> bool:
        return self.group_count < len(self.labels)

    def rows(self) -> list[dict[str, Any]]:
        """Returns a dictionary for each image, with the columns of the CSV file."""
        columns = [*_COLUMNS, *probability_columns(self.class_names)]
        pairs = zip(self._texts(), self.probabilities.tolist(), strict=True)
        return [dict(zip(columns, [*texts, *numbers], strict=True)) for texts, numbers in pairs]

    def to_csv(self) -> bytes:
        """Returns the content of predictions.csv."""
        rows = zip(self._texts(), self.probabilities, strict=True)
        return to_wide_csv(rows, [*_COLUMNS, *probability_columns(self.class_names)])

    def _texts(self) -> Iterator[tuple[str | int, str, str]]:
        names = self.class_names
        for file, label, answer in zip(self.files, self.labels.tolist(), self.answers.tolist(), strict=True):
            yield file, names[label], names[answer]


def probability_columns(class_names: Sequence[str]) -> list[str]:
    """Returns the heading of each class's column of probabilities."""
    return [f"p_{name}" for name in class_names]


def read_predictions(path: Path, class_names: Sequence[str]) -> Predictions | None:
    """Reads what `to_csv` wrote. It returns None if the file is missing, or no longer has that form."""
    numbers = {printable(name): number for number, name in enumerate(class_names)}
    files, labels, probabilities = [], [], []
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = csv.reader(file)
            if next(rows, None) != [*_COLUMNS, *probability_columns([*numbers])]:
                return None
            for name, label, _, *shares in rows:
                files.append(without_apostrophe(name))
                labels.append(numbers[label] if label in numbers else numbers[without_apostrophe(label)])
                probabilities.append(np.array(shares, np.float32))
        return Predictions(files, np.array(labels), np.stack(probabilities), class_names)
    except FileNotFoundError, KeyError, ValueError, csv.Error:
        return None
