"""Remembers where each decoded image came from: its file or its array's row, and the user's group."""

import json
from collections.abc import Collection
from pathlib import Path

from hpcnas.data import labels
from hpcnas.data.contents import Part

_FILES = "files.json"
_GROUPS = "groups.json"


def write(folder: Path, parts: list[Part], unreadable: Collection[int]) -> None:
    """Adds the origins to a new cache entry. `unreadable` counts over all the parts."""
    files: list[str | int] = []
    groups: list[str] = []
    for part in parts:
        count = len(part.images)
        files += _lasting_names(part.images, folder) if isinstance(part.images, list) else range(count)
        groups += labels.group_texts(part)
    for name, column in ((_FILES, files), (_GROUPS, groups)):
        readable = [value for index, value in enumerate(column) if index not in unreadable]
        (folder / name).write_text(json.dumps(readable))


def files(folder: Path) -> list[str | int]:
    """Returns each image's path, or its row in the array that held it."""
    return list(json.loads((folder / _FILES).read_bytes()))


def group_names(folder: Path) -> list[str]:
    """Returns the user's name for each image's group, which is empty where there is none."""
    return list(json.loads((folder / _GROUPS).read_bytes()))


def _lasting_names(paths: list[str], folder: Path) -> list[str]:
    """Names a file that was unpacked into a temporary folder of the entry by its path in the archive."""
    entry = f"{folder}/"
    return [path.removeprefix(entry).partition("/")[2] if path.startswith(entry) else path for path in paths]
