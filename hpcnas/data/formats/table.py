"""Reads a table of file names and labels, with optional split and group columns."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from hpcnas.csv_text import name_on_disk, without_apostrophe
from hpcnas.data.contents import SPLIT_NAMES, SPLITS, Contents, Part, counted, examples
from hpcnas.data.files import is_image
from hpcnas.data.formats import cells, columns, names
from hpcnas.data.formats.cells import Cells
from hpcnas.data.formats.headings import letters
from hpcnas.data.formats.locating import Locator, loose_stem
from hpcnas.data.labels import refuse_unless_classes
from hpcnas.errors import InputError

# What spreadsheets and pandas write for a missing value. NA, None and null can be real classes.
_NOTHING = re.compile(r"nan|<na>|#?n/a|#[a-z/0]+[!?]", re.IGNORECASE)


class Row(NamedTuple):
    """Holds what one row says about an image, and where the row is."""

    table: Path
    line: int
    file: str
    label: str
    split: str
    group: str


def matches(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in cells.SUFFIXES


def files(path: Path) -> list[str]:
    rows, _ = read_rows(cells.read(path), Locator(path.parent))
    return [str(path), *(row.file for row in rows)]


def read(path: Path, scratch: Path) -> Contents:
    locator = Locator(path.parent)
    return contents(*grouped_by_folder(*read_rows(cells.read(path), locator), locator))


def contents(rows: list[Row], notes: list[str]) -> Contents:
    """Sorts rows into splits, with each image once."""
    unique: dict[str, Row] = {}
    for row in rows:
        first = unique.setdefault(row.file, row)
        if first[2:] != row[2:]:
            raise InputError(
                f"{row.table}: lines {first.line} and {row.line} disagree about {row.file}. Keep one: an "
                "image has exactly one label, split and group."
            )
    if len(unique) < len(rows):
        notes = [*notes, f"Repeated rows, each used once: {len(rows) - len(unique):,}."]
    if rows:
        refuse_unless_classes([row.label for row in unique.values()], f"The labels in {rows[0].table}")
    parts = []
    for split in SPLITS:
        chosen = [row for row in unique.values() if row.split == split]
        parts.append(
            Part(split, [r.file for r in chosen], [r.label for r in chosen], [r.group for r in chosen])
        )
    return Contents(parts, notes=tuple(notes))


def grouped_by_folder(rows: list[Row], notes: list[str], locator: Locator) -> tuple[list[Row], list[str]]:
    """Makes a group of each folder such as patient_1, unless the rows name groups of their own."""
    if any(row.group for row in rows):
        return rows, notes
    subjects = [locator.subject_of(row.file) for row in rows]
    pairs = {(row.label, subject) for row, subject in zip(rows, subjects, strict=True) if subject}
    if len(pairs) == len({label for label, _ in pairs}):  # there are none, or they are the classes
        return rows, notes
    grouped = [row._replace(group=subject) for row, subject in zip(rows, subjects, strict=True)]
    return grouped, [*notes, *names.note_on_subjects(filter(None, subjects))]


def read_rows(table: Cells, locator: Locator, split: str = "train") -> tuple[list[Row], list[str]]:
    """Returns the rows with their images found, and notes. `split` is for a table with no such column."""
    table.refuse_if_flawed()
    if columns.are_predictions(table):
        raise InputError(
            f"{table.path} has the columns that the predict command prints, so its labels are a model's "
            "guesses. Give the true labels or, if you have checked these, delete the column 'confidence'."
        )
    roles, one_hot = columns.roles(table), columns.one_hot_columns(table)
    if "label" not in roles and not one_hot:
        start = table.delimiter.join(table.headings or (table.lines[0][1] if table.lines else []))
        raise InputError(
            f"{table.path} has no line of headings that names the columns 'file' and 'label' (and optionally "
            f"'split' and 'group'). It starts with {start[:80]!r}. Add or rename the headings."
        )
    if one_hot:
        roles.pop("label", None)
    _refuse_rival_file_column(table, roles, locator)
    rows, notes = _labelled(table, _rows(table, roles, one_hot, split), bool(one_hot))

    used = ", ".join(f"'{table.headings[index]}' is the {role}" for role, index in roles.items())
    taken = {*roles.values(), *one_hot}
    unused = [f"'{name}'" for index, name in enumerate(table.headings) if name and index not in taken]
    if unused:
        notes.append(f"In {table.path.name}, {used}. Not used: {examples(unused, 8)}.")
    if "group" in roles and 0 < (alone := sum(not row.group for row in rows)) < len(rows):
        notes.append(f"Rows with no group, each taken as a group by itself: {alone:,}.")
    return _located(table.path, rows, locator), notes


def values(table: Cells, index: int) -> list[str]:
    """Returns a column with the marks that spreadsheets and programs leave on numbers and gaps undone."""
    column = table.column(index)
    plain = {c: "" if _NOTHING.fullmatch(c) else plain_number(without_apostrophe(c)) for c in set(column)}
    return [plain[cell] for cell in column]


def _refuse_rival_file_column(table: Cells, roles: dict[str, int], locator: Locator) -> None:
    """Refuses to take a mere id for the file if another column names other images that are there."""
    heading = table.headings[roles["file"]]
    if letters(heading) not in ("id", "name") or not table.lines:
        return
    ids = values(table, roles["file"])
    for index, (rival, first) in enumerate(zip(table.headings, table.lines[0][1], strict=False)):
        if index in roles.values() or not is_image(first) or is_image(ids[0]) or names.mentions_masks(rival):
            continue
        files = values(table, index)
        differing = [
            file for file, own in zip(files, ids, strict=True) if loose_stem(file) != loose_stem(own)
        ]
        if 2 * sum(map(bool, locator.candidates(table.path.parent, differing))) > len(differing):
            raise InputError(
                f"{table.path}: the file could be in '{heading}' or '{rival}'. Name the right column 'file'."
            )


def _rows(table: Cells, roles: dict[str, int], one_hot: list[int], split: str) -> list[Row]:
    """Returns the rows with the files as the table writes them, and refuses any that is malformed."""
    count = len(table.lines)
    files = values(table, roles["file"])
    labels = columns.one_hot_labels(table, one_hot) if one_hot else values(table, roles["label"])
    # A label that hpcnas wrote from a folder's Latin-1 name must be that folder's class again.
    labels = [name_on_disk(label) if "\\" in label else label for label in labels]
    splits = values(table, roles["split"]) if "split" in roles else [split] * count
    groups = values(table, roles["group"]) if "group" in roles else [""] * count
    rows = []
    for (line, found), file, label, name, group in zip(
        table.lines, files, labels, splits, groups, strict=True
    ):
        problem = None
        if any(found[len(table.headings) :]):
            problem = f"more cells than headings. Put quotes around text with '{table.delimiter}'."
        elif not file:
            problem = f"no file in '{table.delimiter.join(found)[:80]}'. Fill it in or remove the line."
        elif name.lower() not in SPLIT_NAMES:
            problem = f"the split is '{name}'. Write train, val or test."
        if problem:
            raise InputError(f"{table.path}, line {line}: {problem}")
        rows.append(Row(table.path, line, file, label, SPLIT_NAMES[name.lower()], group))
    return rows


def _labelled(table: Cells, rows: list[Row], one_hot: bool) -> tuple[list[Row], list[str]]:
    """Leaves out a test split that has no labels at all. A gap anywhere else is a mistake."""
    blind_test = not any(row.label for row in rows if row.split == "test")
    kept, left_out = [], []
    for row, (_, found) in zip(rows, table.lines, strict=True):
        if (blind_test and row.split == "test") or (one_hot and row.label == "Unlabeled"):  # Roboflow's word
            left_out.append(row.file)
        elif row.label:
            kept.append(row)
        else:
            raise InputError(
                f"{table.path}, line {row.line}: no label in '{table.delimiter.join(found)[:80]}'. "
                "Fill it in or remove the line."
            )
    return kept, counted(f"Images left out because {table.path.name} gives them no label", left_out)


def _located(table: Path, rows: list[Row], locator: Locator) -> list[Row]:
    """Replaces each row's file by the image's path, and refuses a name that fits several images."""
    found = locator.candidates(table.parent, [row.file for row in rows])
    if rows and not any(found) and all(row.file.isdecimal() for row in rows):
        raise InputError(
            f"{table} names its images by numbers ({examples(row.file for row in rows)}), and no image files "
            f"under {locator.top} have those names. If they are ids, move the table to the folder of the "
            "images. If they are the rows of an array, as in the splits.csv of a run on arrays, give the "
            "arrays instead."
        )
    # A table that holds out some of train/ does not mean their namesakes in an unlabelled test/.
    uses = Counter(row.file for row in rows)
    several = len({row.split for row in rows}) > 1
    splits = [None if several and row.split != "train" and uses[row.file] < 2 else row.split for row in rows]
    located = []
    for row, images in zip(rows, locator.narrowed(found, splits, [row.label for row in rows]), strict=True):
        if len(images) > 1:
            raise InputError(
                f"{table}, line {row.line}: '{row.file}' could be {examples(images)}. "
                "Write its path from the table's folder."
            )
        # A missing file is listed with the unreadable ones.
        file = images[0] if images else str(table.parent / row.file.replace("\\", "/"))
        located.append(Row(table, row.line, file, row.label, row.split, row.group))
    return located


def plain_number(text: str) -> str:
    """Turns 3.0, as spreadsheets and pandas write 3, and NumPy's 3.000e+00 back into 3."""
    if not text[-1:].isdigit():
        return text
    if re.fullmatch(r"-?\d(\.\d+)?[eE]\+0\d", text) and float(text).is_integer():
        return str(int(float(text)))
    return match[1] if (match := re.fullmatch(r"(-?\d+)[.,]0{1,2}", text)) else text
