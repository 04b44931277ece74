"""Writes files so that they are whole or absent, whenever the process is killed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def write_atomically(path: Path, content: bytes) -> None:
    """Writes a file, making its folder if need be."""
    with staged(path, content) as partial:
        partial.replace(path)


@contextmanager
def staged(path: Path, content: bytes) -> Iterator[Path]:
    """Writes the content to a hidden file beside `path`, which is removed unless the caller renames it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # A random name, since processes on two nodes can have one id.
    partial = path.with_name(f".{path.name}.{int.from_bytes(os.urandom(4))}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        yield partial
    finally:
        partial.unlink(missing_ok=True)
