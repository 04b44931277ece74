"""Reads a path in any of the formats. A new one is a module shaped like `Format`, added to FORMATS."""

import csv
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from hpcnas.data.contents import Contents
from hpcnas.data.formats import cifar, folders, format1, idx, npz, table
from hpcnas.errors import InputError


class Format(Protocol):
    """Lists the functions that a format's module must have."""

    def matches(self, path: Path) -> bool:
        """Tells whether a file or folder has this format, judging by names."""

    def files(self, path: Path) -> Sequence[str | Path]:
        """Lists every file that the data depends on, so that the cache notices a change."""

    def read(self, path: Path, scratch: Path) -> Contents:
        """Returns the images and labels. Large arrays are unpacked into `scratch` and memory-mapped."""


# The first that matches is used.
FORMATS: tuple[Format, ...] = (npz, table, idx, cifar, folders)


def files(path: Path, as_format_1: bool = False) -> Sequence[str | Path]:
    """Lists every file that the data at a path depends on."""
    with _format_of(path, as_format_1) as reader:
        return reader.files(path)


def read(path: Path, scratch: Path, as_format_1: bool = False) -> Contents:
    """Returns the images and labels at a path."""
    with _format_of(path, as_format_1) as reader:
        return reader.read(path, scratch)


@contextmanager
def _format_of(path: Path, as_format_1: bool) -> Iterator[Format]:
    """Yields the path's reader, and turns its errors on a damaged file into an InputError."""
    try:
        reader = next((reader for reader in FORMATS if reader.matches(path)), None)
        if reader is None:
            raise InputError(
                f"Cannot tell the format of {path}. Give a folder with a folder for each class, a CSV of "
                "file names and labels, an NPZ file, a folder of IDX files or a CIFAR archive. "
                "Unpack any other archive first."
            )
        yield format1 if as_format_1 and reader in (table, folders) else reader
    except (
        OSError,
        EOFError,
        ValueError,
        csv.Error,
        tarfile.TarError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"Cannot load {error.filename or path}: {error.strerror}.") from error
        raise InputError(f"{path} is damaged or incomplete ({error}). Copy or save it again.") from error
