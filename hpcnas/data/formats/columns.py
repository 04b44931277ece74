"""Tells which columns of a table hold the file, the label, the split and the group."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING

from hpcnas.data.contents import examples
from hpcnas.data.files import is_image
from hpcnas.errors import InputError

if TYPE_CHECKING:
    from hpcnas.data.formats.cells import Cells

# These often name the label, but are as often one more fact about images that are in class folders.
_SOMETIMES_THE_LABEL = "species|breed|variety|cultivar|disease|emotion|grade|level|outcome"
# Headings in lower case, less spaces and punctuation. For each role, an earlier pattern wins.
_HEADINGS = {
    "file": ("file", r"(image|img|file)+(name|path|id)?|path", "id|name", "fname|idcode|isicid"),
    "label": (
        "label",
        r"(label|class|category|target)s?(name|id)?",
        r"dx|diagnosis|classes|classification|groundtruth|truth|(true|class|finding)labels?",
        _SOMETIMES_THE_LABEL,
    ),
    "split": ("split", "set|subset|partition"),
    "group": ("group", r"(group|patient|subject)(id)?"),
}
_WORDS_FOR_NUMBERS = {"": 0.0, "false": 0.0, "true": 1.0}


def candidates(role: str, headings: list[str]) -> list[int]:
    """Returns the columns whose headings suit a role best."""
    words = list(map(_letters, headings))
    for pattern in _HEADINGS[role]:
        if found := [index for index, word in enumerate(words) if re.fullmatch(pattern, word)]:
            return found
    return []


def file_column(table: "Cells") -> int:
    """Returns the column that names the images: by its heading, else by its cells, else the first."""
    with_images = [
        index for _, cells in table.lines[:1] for index, cell in enumerate(cells) if is_image(cell)
    ]
    return [*candidates("file", table.headings), *with_images, 0][0]


def label_columns(table: "Cells") -> list[int]:
    """Returns every column whose heading could mean the label."""
    return [index for index, heading in enumerate(table.headings) if candidates("label", [heading])]


def surely_labels(heading: str) -> bool:
    return not re.fullmatch(_SOMETIMES_THE_LABEL, _letters(heading))


def roles(table: "Cells") -> dict[str, int]:
    """Returns the column of each role that the table has."""
    found = {"file": file_column(table)}
    for role in _HEADINGS:
        indices = candidates(role, table.headings)
        if len(indices) > 1:
            names = " or ".join(f"'{table.headings[index]}'" for index in indices)
            raise InputError(
                f"{table.path}: the {role} could be in {names}. Name only the right column '{role}'."
            )
        if indices:
            found[role] = indices[0]
    return found


def one_hot_columns(table: "Cells") -> list[int]:
    """Returns the columns of ones and zeros, if there are several and no heading names the label."""
    if candidates("label", table.headings) or not table.lines:
        return []
    taken = {file_column(table), *candidates("split", table.headings), *candidates("group", table.headings)}
    found = [
        index
        for index, heading in enumerate(table.headings)
        if heading and index not in taken and _is_binary(set(table.column(index)))
    ]
    return found if len(found) > 1 else []


def one_hot_labels(table: "Cells", indices: list[int]) -> list[str]:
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


def are_predictions(table: "Cells") -> bool:
    """Tells whether the predict command wrote a table, whose labels are then only a model's guesses."""
    words = [heading.lower() for heading in table.headings]
    if not {"file", "label", "confidence"} <= set(words):
        return False
    shares = {_number(cell) for cell in table.column(words.index("confidence")) if cell}
    # An annotator's confidence is a word, or a mark out of five.
    return shares <= {1} or any(share is not None and 0 < share < 1 for share in shares)


def _is_binary(cells: set[str]) -> bool:
    return any(cells) and all(_number(cell) in (0, 1) for cell in cells)


@lru_cache(64)
def _number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", ".").removesuffix("%")) / (100 if cell.endswith("%") else 1)
    except ValueError:
        return _WORDS_FOR_NUMBERS.get(cell.lower())


def _letters(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())
