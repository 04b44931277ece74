"""Finds the tables that lie among a folder's images, and decides whether they hold the labels."""

import os
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from hpcnas.data.contents import SPLITS, Part, examples
from hpcnas.data.files import Listing
from hpcnas.data.formats import cells, columns, names, table
from hpcnas.data.formats.cells import Cells
from hpcnas.data.formats.class_folders import ClassFolders
from hpcnas.data.formats.locating import Locator, loose_stem
from hpcnas.data.formats.table import Row
from hpcnas.data.labels import clean
from hpcnas.errors import InputError

_MOST_IN_A_FOLDER = 200  # more than this are notes on single images


def find(listing: Listing, class_folders: Collection[Path]) -> list[Cells]:
    """Returns the first lines of each table outside the class folders that names some of the images."""
    by_folder: dict[str, list[str]] = {}
    for file in listing.others:
        if file.lower().endswith(cells.SUFFIXES):
            by_folder.setdefault(file.rpartition(os.sep)[0], []).append(file)
    classes = set(class_folders)
    starts = []
    for folder, files in by_folder.items():
        if len(files) <= _MOST_IN_A_FOLDER and classes.isdisjoint((Path(folder), *Path(folder).parents)):
            # A competition's sample_submission.csv has made-up labels.
            paths = [path for path in map(Path, files) if "submission" not in path.name.lower()]
            starts += [
                start for start in map(start_of, paths) if start and not columns.are_predictions(start)
            ]

    unmatched = {start.path: _stems_named(start) for start in starts}
    for files in listing.images.values():
        if unmatched:
            stems = set(map(loose_stem, files))
            unmatched = {path: named for path, named in unmatched.items() if stems.isdisjoint(named)}
    return [start for start in starts if start.path not in unmatched]


def start_of(path: Path) -> Cells | None:
    """Returns the first lines of a file, or None if it is no table with rows."""
    try:
        start = cells.read(path, only_start=True)
    except (OSError, InputError):
        return None
    return start if start.headings and start.lines else None


def has_labels(found: Cells) -> bool:
    """A competition's test.csv has no column of labels, or one that is empty or all -1."""
    labelled = [table.values(found, index) for index in columns.label_columns(found)]
    return any(set(column) - {"", "-1", "?"} for column in labelled) or bool(columns.one_hot_columns(found))


def rows_of_all(tables: list[Cells], listing: Listing) -> tuple[list[Row], list[str]]:
    """Joins tables that each label their own images, such as train.csv and test.csv."""
    paths = [Path(listing.relative(found.path)) for found in tables]
    splits = [_split_of(path) for path in paths]
    folds = {name for path in paths for name in path.with_suffix("").parts if names.is_fold(name)}
    if len(folds) > 1 and len(set(splits)) > 1:
        raise InputError(
            f"{listing.top} holds the tables of several folds, each with splits of its own: "
            f"{examples(paths)}. Give the path of one fold's folder, or of one table."
        )
    locator = Locator(listing.top, listing)
    rows, notes = [], [f"The labels are those of {examples(paths)}."]
    labelled_by: dict[str, Path] = {}
    for found, split in zip(tables, splits, strict=True):
        if split not in SPLITS:
            continue
        more, remarks = table.read_rows(found, locator, split if len(tables) > 1 else "train")
        for row in more:
            if (first := labelled_by.setdefault(row.file, row.table)) != row.table:
                raise InputError(
                    f"Both {first} and {row.table} label {row.file}. Give the path of the table to use, or "
                    "move the other out of the folder."
                )
        rows += more
        notes += [remark for remark in remarks if remark not in notes]
    return rows, notes


def beside_class_folders(
    tables: list[Cells], folders: ClassFolders, listing: Listing
) -> tuple[list[Part], list[str]]:
    """Returns the parts that tables add by labelling a flat val/ or test/, and notes.

    Refuses a table that gives the images of the class folders other labels.
    """
    if not tables:
        return [], []
    folder_of = {
        str(file): str(label)
        for part in folders.parts
        for file, label in zip(part.images, list(part.labels), strict=True)  # type: ignore[arg-type]
    }
    # GTSRB's tables call the folder 00007 class 7.
    classes = {_loosely(name): name for name in set(folder_of.values())}
    locator = Locator(listing.top, listing)
    parts, notes = [], []
    for found in tables:
        name, split = listing.relative(found.path), _split_of(Path(listing.relative(found.path)))
        images = locator.candidates(found.path.parent, table.values(found, columns.file_column(found)))
        images = locator.narrowed(images, [split] * len(images), [""] * len(images))
        in_classes = [folder_of.get(files[0]) if len(files) == 1 else None for files in images]
        if any(in_classes):
            _refuse_other_labels(found, in_classes, listing.top)
            if any(columns.candidates(role, found.headings) for role in ("split", "group")):
                notes.append(
                    f"The folders are the classes. To use the splits or groups of {name}, give its path."
                )
        elif split in ("val", "test") and has_labels(found):
            rows, remarks = table.read_rows(found, locator, split)
            rows = [row for row in rows if row.file not in folder_of]
            labels = {_loosely(row.label) for row in rows}
            if labels and labels <= classes.keys():
                rows = [row._replace(label=classes[_loosely(row.label)], group="") for row in rows]
                parts += table.contents(rows, []).parts
                folder_of |= {row.file: row.label for row in rows}
                notes += [f"The {split} labels are those of {name}.", *remarks]
            elif labels:
                strange = examples(sorted(labels - classes.keys()))
                notes.append(
                    f"{name} is not used, because its labels {strange} are not among the class folders."
                )
    return [part for part in parts if len(part.images)], notes


def _refuse_other_labels(found: Cells, folders: list[str | None], top: Path) -> None:
    def is_the_folder(column: list[str]) -> bool:
        pairs = {(folder, cell) for folder, cell in zip(folders, column, strict=True) if folder and cell}
        return len(pairs) == len({folder for folder, _ in pairs}) == len({cell for _, cell in pairs})

    labels = {found.headings[index]: table.values(found, index) for index in columns.label_columns(found)}
    if any(is_the_folder(column) for column in labels.values() if any(column)):
        return
    rivals = [name for name, column in labels.items() if any(column) and columns.surely_labels(name)]
    classes = sorted({folder for folder in folders if folder})
    if one_hot := columns.one_hot_columns(found):
        hot = [table.values(found, index) for index in one_hot]
        rows = [",".join(row) for row in zip(*hot, strict=True)]
        if is_the_folder(rows):
            return
        if all(row.split(",").count("1") == 1 for row in rows):
            rivals += [found.headings[index] for index in one_hot]
    # Folders such as 000/ or site_1/ may be mere parts, and then any column of a few values may be the label.
    if not rivals and names.is_numbered(classes) and max(map(len, classes)) > 2:
        others = {name: table.values(found, index) for index, name in enumerate(found.headings)}
        if not any(is_the_folder(column) for column in others.values() if any(column)):
            few = len(folders) // 3
            rivals = [name for name, column in others.items() if 1 < len(Counter(column)) <= few]
    if rivals:
        raise InputError(
            f"The labels in {top} could be the folders {examples(classes)}, or the column '{rivals[0]}' of "
            f"{found.path}, and the two disagree. For the table's, give its path and call that column "
            "'label'. For the folders', move the table out of the folder."
        )


def _stems_named(start: Cells) -> set[str]:
    return {loose_stem(cell) for cell in table.values(start, columns.file_column(start)) if cell}


def _split_of(path: Path) -> str:
    """Returns the split that a table's name says, or else the nearest folder above it."""
    return next((split for split in map(names.split_word, reversed(path.parts)) if split), "train")


def _loosely(label: str) -> str:
    return str(int(label)) if label.isdecimal() else clean(label)
