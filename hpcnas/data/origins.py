"""Remembers where each decoded image came from: its file or its array's row, and the user's group."""

import json
from collections.abc import Collection
from pathlib import Path

from hpcnas.data import labels
from hpcnas.data.contents import Part

_FILES = "files.json"
_GROUPS = "groups.json"


def listed(parts: list[Part]) -> list[str | int]:
    """Returns each image's path, or its row in the array that holds it."""
    found: list[str | int] = []
    for part in parts:
        found += part.images if isinstance(part.images, list) else range(len(part.images))
    return found


def write(folder: Path, parts: list[Part], unreadable: Collection[int]) -> None:
    """Adds the origins to a new cache entry. `unreadable` counts over all the parts."""
    groups = [name for part in parts for name in labels.group_texts(part)]
    for name, column in ((_FILES, listed(parts)), (_GROUPS, groups)):
        readable = [value for index, value in enumerate(column) if index not in unreadable]
        (folder / name).write_text(json.dumps(readable))


def files(folder: Path) -> list[str | int]:
    """Returns each image's path, or its row in the array that held it."""
    return list(json.loads((folder / _FILES).read_bytes()))


def group_names(folder: Path) -> list[str]:
    """Returns the user's name for each image's group, which is empty where there is none."""
    return list(json.loads((folder / _GROUPS).read_bytes()))
