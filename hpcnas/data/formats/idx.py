"""Reads a folder of IDX files, gzipped or not, as MNIST and its relatives are published."""

import gzip
import math
import re
import struct
from pathlib import Path

import numpy as np

from hpcnas.data import limits
from hpcnas.data.contents import SPLIT_NAMES, SPLITS, Contents, Part
from hpcnas.errors import InputError

_NAME = re.compile(
    rf"(?:\w.*[-_.])?({'|'.join(SPLIT_NAMES)})[-_.](images|labels)[-_.]idx\d[-_.]ubyte(?:\.gz)?"
)
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def matches(path: Path) -> bool:
    return path.is_dir() and bool(_find(path))


def files(path: Path) -> list[Path]:
    return list(_find(path).values())


def read(path: Path, scratch: Path) -> Contents:
    found = _find(path)
    parts = []
    for split in SPLITS:
        images, labels = found.get((split, "images")), found.get((split, "labels"))
        if images and labels:
            parts.append(Part(split, _array(images, scratch), _array(labels, scratch)))
        elif present := images or labels:
            raise InputError(
                f"{present} has no file of {'labels' if images else 'images'} beside it. Add it."
            )
    return Contents(parts)


def _find(folder: Path) -> dict[tuple[str, str], Path]:
    found: dict[tuple[str, str], Path] = {}
    for file in sorted(folder.glob("*[uU][bB][yY][tT][eE]*")):
        if (match := _NAME.fullmatch(file.name.lower())) and file.is_file():
            first = found.setdefault((SPLIT_NAMES[match[1]], match[2]), file)
            if file.name not in (first.name, f"{first.name}.gz"):
                raise InputError(
                    f"{folder} holds both {first.name} and {file.name}. Keep one data set in it."
                )
    return found


def _array(path: Path, scratch: Path) -> np.ndarray:
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        start = file.read(4)
        if len(start) < 4 or start[:2] != b"\0\0" or start[2] not in _TYPES or start[3] == 0:
            raise ValueError(f"{path.name} does not start like an IDX file")
        sides = file.read(4 * start[3])
        if len(sides) < 4 * start[3]:
            raise ValueError(f"{path.name} ends inside its header")
        shape, dtype = struct.unpack(f">{start[3]}I", sides), np.dtype(_TYPES[start[2]])
        left = math.prod(shape) * dtype.itemsize
        limits.check_unpacked(left, path)
        with (scratch / path.name).open("wb") as copy:
            while block := file.read(min(left, 2**20)):
                left -= copy.write(block)
        if left or file.read(1):
            raise ValueError(f"the length of {path.name} does not match the shape in its header, {shape}")
    return np.memmap(scratch / path.name, dtype, "r", shape=shape)
