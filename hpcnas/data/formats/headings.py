"""Tells from a column's heading what it may hold."""

import re
from collections.abc import Iterator

# These often name the label, but are as often one more fact about images that are in class folders.
_SOMETIMES_THE_LABEL = "species|breed|variety|cultivar|disease|emotion|grade|level|outcome"
# Headings in lower case, less spaces and punctuation. For each role, an earlier pattern wins.
HEADINGS = {
    "file": ("file", r"(image|img|file)+(name|path|id)?|path", "id|name", "fname|idcode|isicid"),
    "label": (
        "label",
        r"(label|class|category|target)s?(name|id)?",
        r"dx|diagnosis|classes|classification|groundtruth|truth|(true|class|finding)labels?",
        _SOMETIMES_THE_LABEL,
    ),
    "split": ("split", "set|subset|partition"),
    "group": (
        "group",
        r"(group|patient|subject)(id)?",
        r"(patient|subject)(no|nr|num|number|code|name)",
        *(f"{unit}id" for unit in ("participant", "donor", "case", "specimen", "slide", "lesion")),
    ),
}


def candidates(role: str, headings: list[str]) -> list[int]:
    """Returns the columns whose headings suit a role best."""
    return next(ranked(role, headings), [])


def ranked(role: str, headings: list[str]) -> Iterator[list[int]]:
    """Yields the columns whose headings suit a role equally well, from the best to the worst."""
    words = list(map(letters, headings))
    for pattern in HEADINGS[role]:
        if found := [index for index, word in enumerate(words) if re.fullmatch(pattern, word)]:
            yield found


def surely_labels(heading: str) -> bool:
    """Tells whether a heading that suits the label can mean nothing else, as species can."""
    return not re.fullmatch(_SOMETIMES_THE_LABEL, letters(heading))


def letters(heading: str) -> str:
    """Returns a heading in lower case, without spaces and punctuation."""
    return re.sub(r"[\W_]", "", heading.lower())
