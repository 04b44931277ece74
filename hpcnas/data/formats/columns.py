"""Tells which columns of a table hold the file, the label, the split and the group."""

from collections.abc import Iterable
from functools import lru_cache

from hpcnas.data.contents import SPLIT_NAMES, examples
from hpcnas.data.files import is_image
from hpcnas.data.formats.cells import Cells
from hpcnas.data.formats.headings import HEADINGS, candidates, letters
from hpcnas.errors import InputError

_WORDS_FOR_NUMBERS = {"": 0.0, "false": 0.0, "true": 1.0}


def file_column(table: Cells) -> int:
    """Returns the column that names the images: by its heading, else by its cells, else the first."""
    with_images = [
        index for _, cells in table.lines[:1] for index, cell in enumerate(cells) if is_image(cell)
    ]
    return [*_narrowed("file", table), *with_images, 0][0]


def split_columns(table: Cells) -> list[int]:
    """Returns the columns that hold the split: by their heading, else by holding only names of splits."""
    if found := candidates("split", table.headings):
        return found
    first = table.lines[0][1][: len(table.headings)] if table.lines else []
    labels = label_columns(table)
    for index in [i for i, cell in enumerate(first) if cell.lower() in SPLIT_NAMES and i not in labels]:
        splits = {SPLIT_NAMES.get(cell.lower()) for cell in set(table.column(index))}
        if None not in splits and splits > {"train"}:
            found.append(index)
    return found if len(found) == 1 else []  # several are the folds of a cross-validation


def label_columns(table: Cells) -> list[int]:
    """Returns every column whose heading could mean the label."""
    return [index for index, heading in enumerate(table.headings) if candidates("label", [heading])]


def roles(table: Cells) -> dict[str, int]:
    """Returns the column of each role that the table has."""
    found = {"file": file_column(table)}
    for role in HEADINGS:
        indices = split_columns(table) if role == "split" else _narrowed(role, table)
        if len(indices) > 1:
            names = " or ".join(f"'{table.headings[index]}'" for index in indices)
            raise InputError(
                f"{table.path}: the {role} could be in {names}. Name only the right column '{role}'."
            )
        if indices:
            found[role] = indices[0]
    return found


def one_hot_columns(table: Cells) -> list[int]:
    """Returns the columns of ones and zeros, if there are several and no other column is the label."""
    labels = candidates("label", table.headings)
    if not table.lines or not all(_is_binary(set(table.column(index))) for index in labels):
        return []
    taken = {file_column(table), *candidates("split", table.headings), *candidates("group", table.headings)}
    end = -1 if len(table.lines) > 3 else None  # a line of totals is then refused by its number
    found = [
        index
        for index, heading in enumerate(table.headings)
        if heading and index not in taken and _is_binary(set(table.column(index)[:end]))
    ]
    if labels:  # a class may be called disease or target
        rows = zip(*map(table.column, found), strict=True)
        exactly_one = all(sum(_number(cell) == 1 for cell in row) == 1 for row in rows)
        chosen = letters(table.headings[labels[0]]) == "label"
        return found if exactly_one and len(found) > 2 and not chosen else []
    return found if len(found) > 1 else []


def one_hot_labels(table: Cells, indices: list[int]) -> list[str]:
    """Returns the heading of the column that has a one in each row, or nothing if none has."""
    labels = []
    for line, cells in table.lines:
        ones = [table.headings[i] for i in indices if i < len(cells) and _number(cells[i]) == 1]
        if len(ones) > 1:
            raise InputError(
                f"{table.path}, line {line}: the image has several labels, {examples(ones)}, but must have "
                "exactly one class. Keep one 1 in each row, or name the column to learn 'label'."
            )
        labels.append("".join(ones))
    return labels


def one_to_one(one: Iterable[str | None], other: Iterable[str | None]) -> bool:
    """Tells whether two columns say the same under other names, in the rows where both are filled."""
    pairs = {pair for pair in zip(one, other, strict=True) if all(pair)}
    return len(pairs) == len({first for first, _ in pairs}) == len({second for _, second in pairs})


def are_predictions(table: Cells) -> bool:
    """Tells whether the predict command wrote a table, whose labels are then only a model's guesses."""
    words = [heading.lower() for heading in table.headings]
    if not {"file", "label", "confidence"} <= set(words):
        return False
    shares = {_number(cell) for cell in table.column(words.index("confidence")) if cell}
    # An annotator's confidence is a word, or a mark out of five.
    return shares <= {1} or any(share is not None and 0 < share < 1 for share in shares)


def _narrowed(role: str, table: Cells) -> list[int]:
    """Returns the candidates for a role, less an id that only repeats a file's name or a class's name."""
    found = candidates(role, table.headings)
    if len(found) == 2 and role in ("file", "label"):
        for number, name in (found, found[::-1]):
            if not letters(table.headings[number]).endswith("id"):
                continue
            ids, texts = table.column(number), table.column(name)
            if role == "file":
                repeats = all(map(is_image, texts)) and not any(map(is_image, ids))
            else:
                repeats = one_to_one(ids, texts) and not all(map(str.isdigit, texts))
            if repeats:
                return [name]
    return found


def _is_binary(cells: set[str]) -> bool:
    return any(cells) and all(_number(cell) in (0, 1) for cell in cells)


@lru_cache(64)
def _number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", ".").removesuffix("%")) / (100 if cell.endswith("%") else 1)
    except ValueError:
        return _WORDS_FOR_NUMBERS.get(cell.lower())
