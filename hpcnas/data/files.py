"""Finds the image files in a folder, and passes over what hpcnas and file managers left there."""

import json
import logging
import os
from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from hpcnas.data.contents import examples
from hpcnas.errors import InputError

IMAGE_SUFFIXES = (
    *(".jpg", ".png", ".jpeg", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".jpe", ".jfif", ".apng"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".pfm", ".tga", ".btf", ".tf8", ".exr"),
    *(".heic", ".heif", ".hif", ".avif", ".dcm", ".dicom", ".jp2", ".j2k", ".jpf", ".jpx", ".jxl", ".jxr"),
)
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "lost+found"}
MANIFEST = ".hpcnas-files.json"
_MOST_JSON_BYTES = 2**24

# The image files in each folder, by the names of the folders that lead to it from the top.
Tree = dict[tuple[str, ...], list[str]]


class Listing(NamedTuple):
    """Holds the files under a folder, with the images apart from the rest."""

    top: Path
    images: Tree
    others: list[str]

    def relative(self, file: str | Path) -> str:
        """Returns a file's path from the top, for a message."""
        return str(file).removeprefix(f"{self.top}{os.sep}")


def is_image(name: str) -> bool:
    """Tells whether a name has the suffix of an image file."""
    return name.lower().endswith(IMAGE_SUFFIXES)


def list_folder(top: Path) -> Listing:
    """Sorts the files under a folder into images and others, in order of name."""
    by_folder: dict[str, list[str]] = {}
    others = []
    for file in walk(top):
        if is_image(file):
            by_folder.setdefault(file.rpartition(os.sep)[0], []).append(file)
        else:
            others.append(file)
    depth = len(top.parts)
    return Listing(top, {Path(folder).parts[depth:]: files for folder, files in by_folder.items()}, others)


def find_images(path: str | Path) -> list[Path]:
    """Returns the file itself, or every image under a folder. A warning counts the folder's other files."""
    path = Path(path).expanduser()
    if path.is_file():
        return [path]
    try:
        files = list(walk(path))
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. Check the path.") from error
    images = [Path(file) for file in files if is_image(file)]
    others = [file for file in files if not is_image(file)]
    if not images:
        only = f", only {examples(others)}" if others else ""
        raise InputError(f"{path} holds no images{only}. Their names must end in {' '.join(IMAGE_SUFFIXES)}.")
    if others:
        logging.getLogger(__name__).warning(
            f"hpcnas: files passed over because they are not of a known image type: {len(others):,} "
            f"({examples(others)})"
        )
    return images


def walk(top: Path) -> Iterator[str]:
    """Yields the files under a folder in order of name, except hidden files and those that hpcnas wrote.

    They are strings, which take a fraction of the time and memory of `Path` when there are a million.
    """
    for files in _lists_of_files(str(top), (), frozenset()):
        yield from files


def is_run_folder(folder: Path) -> bool:
    """Tells a run of hpcnas from a folder in which another program has left a run.json."""
    about = _json_object(folder / "run.json")
    return about.keys() >= {"format", "command", "settings"} and about["command"] in ("search", "train")


def _lists_of_files(
    folder: str, parents: tuple[os.stat_result, ...], ours: frozenset[str]
) -> Iterator[list[str]]:
    """Yields the files in lists, which is quicker than one by one. `ours` are those that hpcnas wrote."""
    identity = os.stat(folder)  # noqa: PTH116 (there can be as many folders as images)
    if any(os.path.samestat(identity, parent) for parent in parents):  # a link back up the tree
        return
    with os.scandir(folder) as scan:
        entries = sorted(scan, key=attrgetter("name"))
    telling = {"run.json", "report.html", MANIFEST}.intersection(map(attrgetter("name"), entries))
    if "run.json" in telling and parents and is_run_folder(Path(folder)):
        return
    if telling:
        written = [*_json_object(Path(folder, MANIFEST)).get("files", ()), *_unlisted_report(Path(folder))]
        ours = ours.union(f"{folder.rstrip(os.sep)}{os.sep}{name}" for name in written)

    files: list[str] = []
    for entry in entries:
        if entry.name[0] == "." or entry.name.lower() in _CLUTTER or (ours and entry.path in ours):
            continue
        if entry.is_dir():
            yield files
            yield from _lists_of_files(entry.path, (*parents, identity), ours)
            files = []
        else:
            files.append(entry.path)
    yield files


def _unlisted_report(folder: Path) -> list[str]:
    """Returns the files of a report of format 1, which has no manifest but saves each figure twice."""
    page = folder / "report.html"
    if not page.is_file():
        return []
    with page.open("rb") as file:
        if b" hpcnas</title>" not in file.read(4096):
            return []
    figures = [f"figures/{pdf.stem}" for pdf in folder.glob("figures/*.pdf")]
    return [
        page.name,
        "combined.csv",
        *(figure + suffix for figure in figures for suffix in (".png", ".pdf")),
    ]


def _json_object(file: Path) -> dict[str, Any]:
    """Returns an empty object unless the file exists and holds a JSON object."""
    try:
        content = json.loads(file.read_bytes()) if file.stat().st_size <= _MOST_JSON_BYTES else None
    except OSError, ValueError:
        return {}
    return content if isinstance(content, dict) else {}
