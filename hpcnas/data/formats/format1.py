"""Reads folders and tables as format 1 did, so that its runs continue on the data that they began with.

Format 1 knew nothing of folds, masks or tables beside class folders, and it knew fewer headings.
"""

import os
import re
from dataclasses import replace
from pathlib import Path

from hpcnas.data.contents import SPLIT_NAMES, Contents, Part
from hpcnas.data.files import Tree, list_folder
from hpcnas.data.formats import cells, table
from hpcnas.data.formats.headings import letters
from hpcnas.data.formats.locating import Locator
from hpcnas.errors import InputError

_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm"),
)
_HEADING = re.compile(
    r"(image|img|file)+(name|path|id)?|path|id|name|(label|class|category|target)s?(name|id)?"
    r"|split|set|subset|partition|(group|patient|subject)(id)?"
)


def matches(path: Path) -> bool:
    return path.is_dir() or table.matches(path)


def files(path: Path) -> list[str]:
    return [str(_table_of(path)), *(str(file) for part in _contents(path).parts for file in part.images)]


def read(path: Path, scratch: Path) -> Contents:
    return _contents(path)


def _table_of(path: Path) -> Path:
    return path / "labels.csv" if path.is_dir() else path


def _contents(path: Path) -> Contents:
    return _read_table(_table_of(path)) if _table_of(path).is_file() else _read_class_folders(path)


def _read_table(path: Path) -> Contents:
    found = cells.read(path)
    known = [index for index, heading in enumerate(found.headings) if _HEADING.fullmatch(letters(heading))]
    lines = [(line, [row[index] for index in known if index < len(row)]) for line, row in found.lines]
    narrowed = replace(found, headings=[found.headings[index] for index in known], lines=lines)
    return table.contents(*table.read_rows(narrowed, Locator(path.parent)))


def _read_class_folders(top: Path) -> Contents:
    tree = _images_under(top)
    while len({folder[:1] for folder in tree}) == 1 and () not in tree:  # a lone folder only wraps the rest
        tree = {folder[1:]: images for folder, images in tree.items()}
    has_splits = any(len(folder) > 1 and SPLIT_NAMES.get(folder[0].lower()) == "train" for folder in tree)
    depth = 2 if has_splits else 1  # of the class folders
    parts = []
    for folder, images in tree.items():
        if len(folder) >= depth:
            split = SPLIT_NAMES.get(folder[0].lower()) if has_splits else "train"
            if split is None:
                raise InputError(f"{top} has gained the folder '{folder[0]}' since the run began. Move it.")
            parts.append(Part(split, images, [folder[depth - 1]] * len(images)))
    return Contents(parts)


def _images_under(top: Path) -> Tree:
    """Returns the images of the types that format 1 knew, apart from the folders that hold any run.json."""
    listing = list_folder(top)
    runs = [Path(listing.relative(f)).parent.parts for f in listing.others if f.endswith(f"{os.sep}run.json")]
    tree = {
        folder: [file for file in images if file.lower().endswith(_SUFFIXES)]
        for folder, images in listing.images.items()
        if not any(run and folder[: len(run)] == run for run in runs)
    }
    return {folder: images for folder, images in tree.items() if images}
