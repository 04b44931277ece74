"""Remembers the file, or the array's row, that each decoded image came from."""

from collections.abc import Collection
from pathlib import Path

from hpcnas.data.contents import Part


def write(folder: Path, parts: list[Part], unreadable: Collection[int]) -> None:
    """Adds the origins to a new cache entry. `unreadable` counts over all the parts."""
