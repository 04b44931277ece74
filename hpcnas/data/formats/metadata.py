"""Gives the images of class folders the groups and splits that a table among them lists."""

from collections import Counter
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from hpcnas.data.contents import SPLIT_NAMES, SPLITS, Part, labelled_files
from hpcnas.data.files import Listing
from hpcnas.data.formats import columns, table
from hpcnas.data.formats.cells import Cells
from hpcnas.data.formats.headings import letters, ranked
from hpcnas.data.labels import group_texts


class Described(NamedTuple):
    """Holds a table that lists images of the class folders."""

    cells: Cells
    files: list[str]
    """The image of each row, or an empty string if it was not found."""
    split: str | None
    """The split that the table's path names, as test.csv does."""
    gives_labels: bool = False
    """Whether its images are in no class folder, so that their labels are the table's."""


def apply(parts: list[Part], tables: list[Described], listing: Listing) -> tuple[list[Part], list[str]]:
    """Returns the parts with the tables' groups and splits, and notes. The folders' own splits are kept."""
    if not tables:
        return parts, []
    label_of = dict(labelled_files(parts))
    has_splits = any(part.split != "train" for part in parts)
    split_of, split_by = ({}, {}) if has_splits else _splits(tables, label_of)
    group_of: dict[str, str] = {}
    notes = []
    for found, files, _, gives_labels in tables:
        used = []
        for index in chain.from_iterable(ranked("group", found.headings)):
            groups = _by_file(files, table.values(found, index), label_of)
            if _must_stay_together(found.headings[index], groups, label_of):
                group_of |= groups
                used.append(f"'{found.headings[index]}' is the group")
                break
        if found.path in split_by:
            used.append(split_by[found.path])
        name = listing.relative(found.path)
        if used:
            notes.append(f"The folders are the classes. In {name}, {' and '.join(used)}.")
        elif not gives_labels and found.path.suffix.lower() != ".txt":  # which may be a licence
            notes.append(f"The folders are the classes, and {name} is not used. To use it, give its path.")
    if not group_of and not split_of:
        return parts, notes

    files_of: dict[str, list[str]] = {split: [] for split in SPLITS}
    for part in parts:
        for file, group in zip(map(str, part.images), group_texts(part), strict=True):
            files_of[split_of.get(file, part.split)].append(file)
            group_of.setdefault(file, group)
    return [
        Part(split, files, [label_of[file] for file in files], [group_of[file] for file in files])
        for split, files in files_of.items()
    ], notes


def _splits(tables: list[Described], label_of: dict[str, str]) -> tuple[dict[str, str], dict[Path, str]]:
    """Returns the split of each listed image, and for each table that tells it, the words for a note.

    The splits are in a column of one table, or else are the tables themselves, as train.csv and test.csv.
    """
    with_column = [listed for listed in tables if len(columns.split_columns(listed.cells)) == 1]
    if len(with_column) == 1:
        found, files, *_ = with_column[0]
        (index,) = columns.split_columns(found)
        cells = _by_file(files, [cell.lower() for cell in found.column(index)], label_of)
        if all(cell in SPLIT_NAMES for cell in cells.values()):
            split_of = {file: SPLIT_NAMES[cell] for file, cell in cells.items()}
            return split_of, {found.path: f"'{found.headings[index]}' is the split"}

    named = [(found.path, files, split) for found, files, split, _ in tables if split and split in SPLITS]
    pairs = {(file, split) for _, files, split in named for file in files if file in label_of}
    split_of = dict(pairs)
    # The tables of several folds put one image in two splits.
    if len(split_of) == len(pairs) and set(split_of.values()) > {"train"}:
        return split_of, {path: f"the rows are the {split} split" for path, _, split in named}
    return {}, {}


def _by_file(files: list[str], column: list[str], label_of: dict[str, str]) -> dict[str, str]:
    return {file: cell for file, cell in zip(files, column, strict=True) if cell and file in label_of}


def _must_stay_together(heading: str, group_of: dict[str, str], label_of: dict[str, str]) -> bool:
    """Tells patients from a column that repeats the class, and from the arms of a study: group=control."""
    pairs = {(label_of[file], group) for file, group in group_of.items()}
    most_in_a_class = max(Counter(label for label, _ in pairs).values(), default=0)
    return most_in_a_class >= (len(SPLITS) if letters(heading) in ("group", "subject") else 2)
