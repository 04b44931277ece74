"""Keeps a cache of folders, each made once. An entry either is complete or does not exist."""

import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from hpcnas.errors import InputError
from hpcnas.locking import locked


def root() -> Path:
    """Returns the cache's folder: $HPCNAS_CACHE, or else the platform's usual place."""
    if chosen := os.environ.get("HPCNAS_CACHE"):
        return Path(chosen).expanduser().resolve()
    from platformdirs import user_cache_path

    return user_cache_path("hpcnas")


def stamps(files: Iterable[str | Path]) -> Iterator[bytes]:
    """Yields a key that changes whenever one of the files does, without reading any."""
    for file in files:
        try:
            stat = os.stat(file)  # noqa: PTH116 (twice as fast as through Path)
            # The change time also moves when a file is replaced by one with the same size and date.
            stamp = f"{file}\0{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}\0"
        except OSError:
            stamp = f"{file}\0missing\0"
        yield stamp.encode("utf-8", "surrogatepass")


def entry(name: str, key: Iterable[bytes], fill: Callable[[Path], None]) -> Path:
    """Returns the folder for a key, after calling `fill` to write its files if no process has yet."""
    digest = hashlib.sha256()
    for piece in key:
        digest.update(piece)
    readable = re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-")[:40] or "data"
    folder = root() / f"{readable}-{digest.hexdigest()[:20]}"
    if folder.is_dir():
        return folder

    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with locked(folder.with_suffix(".lease")):
            if not folder.is_dir():  # another process may have made it while this one waited
                _fill_then_rename(folder, fill)
    except OSError as error:
        raise InputError(
            f"Cannot write to the data cache {folder.parent}: {error.strerror or error}. "
            "Set HPCNAS_CACHE to a writable folder with room."
        ) from error
    return folder


def _fill_then_rename(folder: Path, fill: Callable[[Path], None]) -> None:
    for left in folder.parent.glob(f"{folder.name}*.partial"):  # by a process that was killed
        shutil.rmtree(left, ignore_errors=True)
    # A name of its own, since a process that was only suspended may wake and write on.
    draft = folder.with_suffix(f".{os.urandom(4).hex()}.partial")
    draft.mkdir()
    try:
        fill(draft)
        for path in draft.iterdir():
            if path.is_file():
                with path.open("rb") as file:
                    os.fsync(file.fileno())  # or a node's crash could leave a complete name on empty files
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
