"""Gives the images of class folders the groups and splits that a table among them lists."""

from collections import Counter

from hpcnas.data.contents import SPLIT_NAMES, SPLITS, Part, labelled_files
from hpcnas.data.files import Listing
from hpcnas.data.formats import columns, table
from hpcnas.data.formats.cells import Cells
from hpcnas.data.formats.headings import candidates, letters


def apply(
    parts: list[Part], tables: list[tuple[Cells, list[str]]], listing: Listing
) -> tuple[list[Part], list[str]]:
    """Returns the parts with groups and splits, and notes. Each table comes with the file of each row."""
    label_of = dict(labelled_files(parts)) if tables else {}
    has_splits = any(part.split != "train" for part in parts)
    with_splits = [found for found, _ in tables if len(columns.split_columns(found)) == 1]
    group_of: dict[str, str] = {}
    split_of: dict[str, str] = {}
    notes = []
    for found, files in tables:
        used = []
        for index in candidates("group", found.headings)[:1]:
            groups = _by_file(files, table.values(found, index), label_of)
            if _must_stay_together(found.headings[index], groups, label_of):
                group_of |= groups
                used.append(f"'{found.headings[index]}' is the group")
        if not has_splits and len(with_splits) == 1 and found is with_splits[0]:
            (index,) = columns.split_columns(found)
            splits = _by_file(files, [cell.lower() for cell in found.column(index)], label_of)
            if all(name in SPLIT_NAMES for name in splits.values()):
                split_of = {file: SPLIT_NAMES[name] for file, name in splits.items()}
                used.append(f"'{found.headings[index]}' is the split")
        name = listing.relative(found.path)
        if used:
            notes.append(f"The folders are the classes. In {name}, {' and '.join(used)}.")
        elif found.path.suffix.lower() != ".txt":  # such as a licence that credits each photo
            notes.append(f"The folders are the classes, and {name} is not used. To use it, give its path.")
    if not group_of and not split_of:
        return parts, notes

    files_of: dict[str, list[str]] = {split: [] for split in SPLITS}
    for part in parts:
        for file in map(str, part.images):
            files_of[split_of.get(file, part.split)].append(file)
    return [
        Part(split, files, [label_of[file] for file in files], [group_of.get(file, "") for file in files])
        for split, files in files_of.items()
    ], notes


def _by_file(files: list[str], column: list[str], label_of: dict[str, str]) -> dict[str, str]:
    return {file: cell for file, cell in zip(files, column, strict=True) if cell and file in label_of}


def _must_stay_together(heading: str, group_of: dict[str, str], label_of: dict[str, str]) -> bool:
    """Tells patients from a column that repeats the class, and from the arms of a study: group=control."""
    pairs = {(label_of[file], group) for file, group in group_of.items()}
    most_in_a_class = max(Counter(label for label, _ in pairs).values(), default=0)
    return most_in_a_class >= (len(SPLITS) if letters(heading) in ("group", "subject") else 2)
