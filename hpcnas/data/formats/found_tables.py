"""Finds the tables that lie among a folder's images, and decides whether they hold the labels."""

import os
import re
from collections.abc import Collection
from functools import partial
from pathlib import Path

from hpcnas.data.contents import SPLITS, Part, examples, labelled_files
from hpcnas.data.files import Listing
from hpcnas.data.formats import cells, columns, metadata, names, table
from hpcnas.data.formats.cells import Cells
from hpcnas.data.formats.class_folders import ClassFolders
from hpcnas.data.formats.headings import surely_labels
from hpcnas.data.formats.locating import Locator, loose_stem
from hpcnas.data.formats.table import Row
from hpcnas.data.labels import clean
from hpcnas.errors import InputError

# More tables than these are notes on single images.
_MOST_IN_A_FOLDER = 200
_MOST_IN_A_CLASS = 2


def find(listing: Listing, class_folders: Collection[Path]) -> list[Cells]:
    """Returns the first lines of each table that names some of the images and is not a model's output."""
    by_folder: dict[str, list[str]] = {}
    for file in listing.others:
        if file.lower().endswith(cells.SUFFIXES):
            by_folder.setdefault(file.rpartition(os.sep)[0], []).append(file)
    classes = set(class_folders)
    paths: list[Path] = []
    for folder, files in by_folder.items():
        if Path(folder) in classes and len(files) <= _MOST_IN_A_CLASS:  # it may be a shard with its table
            paths += [path for path in map(Path, files) if path.suffix.lower() != ".txt"]
        elif len(files) <= _MOST_IN_A_FOLDER and classes.isdisjoint((Path(folder), *Path(folder).parents)):
            paths += map(Path, files)
    # A competition's sample_submission.csv has made-up labels.
    starts = [start_of(path) for path in paths if "submission" not in path.name.lower()]
    named = {s.path: (s, _stems_named(s)) for s in starts if s and not columns.are_predictions(s)}

    stems: set[str] = set()
    if named:
        stems.update(*(map(loose_stem, files) for files in listing.images.values()))
    return [start for start, wanted in named.values() if not wanted.isdisjoint(stems)]


def start_of(path: Path) -> Cells | None:
    """Returns the first lines of a file, or None if it is no table with rows."""
    try:
        start = cells.read(path, only_start=True)
    except OSError, InputError:
        return None
    return start if start.headings and start.lines else None


def has_labels(found: Cells) -> bool:
    """Tells whether a table has labels. A competition's test.csv has no such column, or one of -1."""
    labelled = [table.values(found, index) for index in columns.label_columns(found)]
    return any(set(column) - {"", "-1", "?"} for column in labelled) or bool(columns.one_hot_columns(found))


def rows_of_all(tables: list[Cells], listing: Listing) -> tuple[list[Row], list[str]]:
    """Joins tables that each label their own images, such as train.csv and test.csv."""
    paths = [Path(listing.relative(found.path)) for found in tables]
    named = [_named_split(path) for path in paths]
    splits = [split or "train" for split in named]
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
        if len(tables) == 1 and not columns.split_columns(found):
            more, remarks = split_by_folder(more, remarks, locator)
        for row in more:
            if (first := labelled_by.setdefault(row.file, row.table)) != row.table:
                raise InputError(
                    f"Both {first} and {row.table} label {row.file}. Give the path of the table to use, or "
                    "move the other out of the folder."
                )
        rows += more
        notes += [remark for remark in remarks if remark not in notes]
    for found, path, name in zip(tables, paths, named, strict=True):
        stray = "train" in named or any(map(names.mentions_held_out, path.parts))
        if stray and not name and len(tables) > 1 and not columns.split_columns(found):
            raise InputError(
                f"Cannot tell which split {found.path} labels, among {examples(paths)}. "
                "Put train, val or test in its name, or move it out of the folder."
            )
    return rows, notes


def split_by_folder(
    rows: list[Row], notes: list[str], locator: Locator, folders: ClassFolders | None = None
) -> tuple[list[Row], list[str]]:
    """Puts the images under val/ and test/ into those splits, for a table that has no column of splits."""
    in_classes = {str(file): part.split for part in folders.parts for file in part.images} if folders else {}
    splits = [in_classes.get(row.file) or locator.split_of(row.file) for row in rows]
    moved = [row._replace(split=s) if s in SPLITS else row for row, s in zip(rows, splits, strict=True)]
    held_out = [row for row in moved if row.split != "train"]
    # A test/ that shares no label with the rest is a class, and each fold's test/ is in another's train/.
    are_classes = {row.label for row in moved if row.split == "train"}.isdisjoint(r.label for r in held_out)
    if are_classes or any(map(locator.is_in_a_fold, (row.file for row in held_out))):
        return rows, notes
    return moved, [
        *notes,
        f"Images that their folders hold out for validation or testing: {len(held_out):,}.",
    ]


def beside_class_folders(
    tables: list[Cells], folders: ClassFolders, listing: Listing
) -> tuple[list[Part], list[str]]:
    """Returns the class folders' parts with what the tables add to them, and notes.

    A table can label a flat val/ or test/, or give the images' groups and splits. One that gives the images
    of the class folders other labels is refused.
    """
    if not tables:
        return folders.parts, []
    folder_of = folders.labels()
    # GTSRB's tables call the folder 00007 class 7.
    classes = {_loosely(name): name for name in sorted(set(folder_of.values()))}
    locator = Locator(listing.top, listing)
    parts, notes = [], []
    described = []
    for found in tables:
        name = listing.relative(found.path)
        named = _named_split(Path(name))
        split = named or "train"
        images = locator.candidates(found.path.parent, table.values(found, columns.file_column(found)))
        images = locator.narrowed(images, [split] * len(images), [""] * len(images))
        in_classes = [folder_of.get(files[0]) if len(files) == 1 else None for files in images]
        files = [namesakes[0] if len(namesakes) == 1 else "" for namesakes in images]
        if any(in_classes):
            _refuse_other_labels(found, in_classes, listing.top)
            described.append(metadata.Described(found, files, named))
        elif has_labels(found):
            rows, remarks = table.read_rows(found, locator, split if split in SPLITS else "test")
            if split == "train":
                rows = [row._replace(split=locator.split_of(row.file)) for row in rows]
            strange = sorted({row.label for row in rows if _loosely(row.label) not in classes})
            held_out = [row for row in rows if row.split in ("val", "test") and row.file not in folder_of]
            if strange and any(row.split == "train" for row in rows):
                raise InputError(
                    f"The classes in {listing.top} could be the folders {examples(classes.values())}, or "
                    f"{examples(strange)} as in {found.path}. For the table's, give its path. For the "
                    "folders', move the table out of the folder."
                )
            if strange:
                notes.append(f"{name} is not used, because no class folders are called {examples(strange)}.")
            elif held_out:
                rows = [row._replace(label=classes[_loosely(row.label)], group="") for row in held_out]
                parts += table.contents(rows, []).parts
                described.append(metadata.Described(found, files, named, gives_labels=True))
                folder_of |= {row.file: row.label for row in rows}
                notes += [f"The {rows[0].split} labels are those of {name}.", *remarks]
    parts = folders.parts + [part for part in parts if len(part.images)]
    parts, remarks = metadata.apply(parts, described, listing)
    return parts, notes + remarks


def disagreements(parts: list[Part], folders: ClassFolders) -> list[str]:
    """Returns the images that a table puts in another of the classes than the folder that they are in."""
    folder_of = folders.labels()
    classes = set(folder_of.values())
    return [
        file
        for file, label in labelled_files(parts)
        if label in classes and folder_of.get(file, label) != label
    ]


def _refuse_other_labels(found: Cells, folders: list[str | None], top: Path) -> None:
    """Refuses a table with labels that are not the class folders of its rows, under whatever names."""
    is_the_folder = partial(columns.one_to_one, folders)
    labels = {found.headings[index]: table.values(found, index) for index in columns.label_columns(found)}
    if any(is_the_folder(column) for column in labels.values() if any(column)):
        return
    rivals = [
        name
        for name, column in labels.items()
        if any(column) and (surely_labels(name) or _cuts_across(folders, column))
    ]
    classes = sorted({folder for folder in folders if folder})
    if one_hot := columns.one_hot_columns(found):
        hot = [table.values(found, index) for index in one_hot]
        rows = [",".join(row) for row in zip(*hot, strict=True)]
        if is_the_folder(rows):
            return
        if all(row.split(",").count("1") == 1 for row in rows):
            rivals += [found.headings[index] for index in one_hot]
    # Folders such as 000/ or site_1/ may be mere parts, and then any column of a few values may be the label.
    could_be_parts = names.is_numbered(classes) and (classes[0].startswith("00") or names.series(classes[0]))
    if not rivals and len(classes) > 1 and could_be_parts:
        others = {name: table.values(found, index) for index, name in enumerate(found.headings)}
        if not any(is_the_folder(column) for column in others.values() if any(column)):
            few = len(folders) // 3
            rivals = [name for name, column in others.items() if 1 < len(set(column)) <= few]
    if rivals:
        raise InputError(
            f"The labels in {top} could be the folders {examples(classes)}, or the column '{rivals[0]}' of "
            f"{found.path}, and the two disagree. For the table's, give its path and call that column "
            "'label'. For the folders', move the table out of the folder."
        )


def _cuts_across(folders: list[str | None], column: list[str]) -> bool:
    """Tells whether a column sorts the images in another way, and not just more finely, as breeds do."""
    pairs = {(folder, cell) for folder, cell in zip(folders, column, strict=True) if folder and cell}
    return 1 < len({cell for _, cell in pairs}) < len(pairs)


def _stems_named(start: Cells) -> set[str]:
    return {loose_stem(cell) for cell in table.values(start, columns.file_column(start)) if cell}


def _named_split(path: Path) -> str | None:
    """Returns the split that a table's name says, or else the nearest folder above it."""
    spaced = (
        re.sub(r"(?i)(labels?|list)(?![a-z])", " ", name) for name in reversed(path.parts)
    )  # testlabels
    return next(filter(None, map(names.split_word, spaced)), None)


def _loosely(label: str) -> str:
    return str(int(label)) if label.isdecimal() else clean(label)
