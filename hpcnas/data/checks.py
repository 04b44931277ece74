"""Finds what could make a score on a split data set mislead, and words the notes that say so."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hpcnas.data.contents import examples
from hpcnas.data.groups import touching
from hpcnas.data.splits import Splits

IMBALANCE = 2  # the largest class over the smallest
_TITLES = ("training", "validation", "test")


class Leaks(NamedTuple):
    """Holds the indices of the held-out images that leak, and notes that count them."""

    val: np.ndarray
    test: np.ndarray
    notes: list[str]


def why_unusable(
    labels: np.ndarray,
    splits: Splits,
    class_names: tuple[str, ...],
    groups: np.ndarray,
    users_groups: np.ndarray,
) -> str | None:
    """Returns the reason why no network can be trained and scored on these splits, if there is one.

    `groups` are the user's groups, joined wherever they share copies.
    """
    train, val, test = splits
    if missing := _missing(labels[train], class_names):
        return (
            f"No readable training images for the classes {examples(missing)}. "
            "Spell each class the same in every split, and add images or remove the class."
        )
    if len(val) and len(test):
        return None
    if (count := len(np.unique(groups))) < len(np.unique(users_groups)):
        return (
            f"Many of the {len(labels):,} images are copies or near copies of each other. With copies and "
            f"groups kept together they make only {count:,} sets, too few to set some aside for validation "
            "and testing: a score would only show that the network remembers them. A class needs at least "
            "three different images, from groups that share no image. Add images, or give the data its own "
            "validation and test splits."
        )
    if count < len(labels):
        return (
            f"There are too few images to set some aside for validation and testing: they come from only "
            f"{count:,} groups, such as patients. A class needs images from three different groups. Add "
            "some, or give the data its own validation and test splits."
        )
    return "There are too few images to set some aside for validation and testing. A class needs three."


def is_imbalanced(labels: np.ndarray, splits: Splits) -> bool:
    """Tells whether the largest class has at least `IMBALANCE` times the images of the smallest."""
    counts = _counts(labels, splits)
    return bool(counts.max() >= IMBALANCE * counts.min())


def class_notes(records: np.ndarray, splits: Splits, class_names: tuple[str, ...]) -> Iterator[str]:
    """Yields notes on the classes' sizes and names."""
    labels = records["label"]
    if is_imbalanced(labels, splits):
        counts = _counts(labels, splits)
        yield (
            f"The classes are imbalanced, from {counts.min():,} images of '{class_names[counts.argmin()]}' "
            f"to {counts.max():,} of '{class_names[counts.argmax()]}'."
        )
    spellings = Counter(map(_loosely, class_names))
    if alike := [f"'{name}'" for name in class_names if spellings[_loosely(name)] > 1]:
        yield f"These names look alike but count as separate classes: {examples(alike, 4)}."
    words = [f"'{name}'" for name in class_names if not re.fullmatch(r"-?\d+", name)]
    if 0 < 2 * len(words) < len(class_names):
        yield f"Most labels are whole numbers, but these count as classes too: {examples(words)}."
    for code in (1, 2):
        if missing := _missing(labels[splits[code]], class_names):
            own = (records["split"] == code).any()
            why = "the data's own split has none" if own else "too few images or groups to spare any"
            yield f"No {_TITLES[code]} images for the classes {examples(missing)}: {why}."


def leaks(splits: Splits, copies: np.ndarray, groups: np.ndarray, seen: np.ndarray) -> Leaks:
    """Finds the held-out images that have a copy or a group on the other side, or that a model has `seen`."""
    leaked, notes = [], []
    sides = (
        ("Validation", splits.val, "training", splits.train),
        ("Test", splits.test, "training or validation", np.concatenate(splits[:2])),
    )
    for title, held_out, other_title, others in sides:
        causes = {
            f"with a copy among the {other_title} images": touching(copies, others)[held_out],
            f"whose group also has {other_title} images": touching(groups, others)[held_out],
            "that the saved model was trained on": seen[held_out],
        }
        notes += [
            f"{title} images {cause}: {mask.sum():,} of {len(held_out):,}."
            for cause, mask in causes.items()
            if mask.any()
        ]
        leaked.append(held_out[np.any(list(causes.values()), axis=0)])
    return Leaks(leaked[0], leaked[1], notes)


def copy_notes(labels: np.ndarray, copies: np.ndarray, kept_together: bool) -> Iterator[str]:
    """Yields notes on how many images are copies, and on copies whose labels disagree."""
    sizes = np.bincount(copies)
    if kept_together and len(sets := sizes[sizes > 1]):
        yield (
            f"Images that are copies or near copies of each other: {sets.sum():,}, "
            f"in {len(sets):,} set{'s' * (len(sets) > 1)} "
            f"of up to {sets.max():,}. Each set stays on one side of every split that is drawn."
        )
    if disputed := np.count_nonzero(touching(copies, labels != labels[copies])):
        yield f"Images that have a copy with a different label: {disputed:,}. See a run's splits.csv."


def _loosely(name: str) -> str:
    """Returns a name without its letter case, spacing and leading zeros."""
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", name).casefold()).lstrip("0")


def _counts(labels: np.ndarray, splits: Splits) -> np.ndarray:
    return np.bincount(labels[np.concatenate(splits[:2])])


def _missing(labels: np.ndarray, class_names: tuple[str, ...]) -> list[str]:
    counts = np.bincount(labels, minlength=len(class_names))
    return [f"'{class_names[index]}'" for index in np.flatnonzero(counts == 0)]
