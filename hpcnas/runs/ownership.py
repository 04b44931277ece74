"""Writes into a folder that the user may also write to, and never destroys a file of theirs.

A hidden manifest has the checksum of every file that hpcnas wrote there, so a file that the user has added,
replaced or edited is told from hpcnas's own.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from hpcnas.atomic import staged, write_atomically
from hpcnas.data.files import MANIFEST
from hpcnas.errors import InputError
from hpcnas.locking import locked

Manifest = dict[str, list[str]]  # the checksums that a file may have, by its path from the folder


def write_owned(folder: Path, files: Mapping[str, bytes], as_a_set: bool = False) -> list[Path]:
    """Writes files by their paths from the folder, and returns where it moved any of the user's.

    A file that is in the way and is not as hpcnas wrote it is kept, under a name such as summary.yours.csv.
    With `as_a_set`, the last file is absent while the others change, so it never lies beside older ones.
    """
    with _manifest(folder) as manifest, ExitStack() as stack:
        partials = [stack.enter_context(staged(folder / name, content)) for name, content in files.items()]
        moved = [
            _move_aside(folder / name) for name in files if _is_users(folder, name, manifest, files[name])
        ]
        for name, content in files.items():
            # Both checksums stand, since a kill may come before or after the file is replaced.
            before = [_checksum(folder / name)] if (folder / name).exists() else []
            manifest[name] = [*before, hashlib.sha256(content).hexdigest()]
        _store(folder, manifest)
        if as_a_set:
            (folder / [*files][-1]).unlink(missing_ok=True)
        for name, partial in zip(files, partials, strict=True):
            partial.replace(folder / name)
    return moved


def write_unless_users(folder: Path, files: Mapping[str, bytes]) -> None:
    """Writes files as `write_owned` does, but refuses if one of the user's is in the way."""
    try:
        refuse_users_files(folder, files)
        write_owned(folder, files)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}. Choose a folder with --out") from None


def refuse_users_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Raises if these files would replace one that is not as hpcnas wrote it."""
    manifest = _read(folder)
    for name in files:
        if _is_users(folder, name, manifest, files[name]):
            raise InputError(
                f"{folder / name} would be overwritten, and is not as hpcnas wrote it: "
                "move it, or choose another --out"
            )


def remove_owned(folder: Path, names: Iterable[str]) -> None:
    """Deletes those of the files that are as hpcnas wrote them."""
    with _manifest(folder) as manifest:
        for name in names:
            if not _is_users(folder, name, manifest, b""):
                (folder / name).unlink(missing_ok=True)


def written(folder: Path) -> list[str]:
    """Returns the paths, from the folder, of all the files that hpcnas has written there."""
    return [*_read(folder)]


def never_written(folder: Path, names: Iterable[str]) -> list[str]:
    """Returns those of the names that exist in the folder, although hpcnas never wrote them."""
    manifest = _read(folder)
    return [name for name in names if name not in manifest and os.path.lexists(folder / name)]


def adopt(folder: Path, names: Iterable[str]) -> None:
    """Records existing files as hpcnas's own, if the folder has no manifest yet."""
    if not (folder / MANIFEST).exists():
        with _manifest(folder):
            _store(folder, {name: [_checksum(folder / name)] for name in names})


@contextmanager
def _manifest(folder: Path) -> Iterator[Manifest]:
    """Holds a lock of its own, since the report command may write while a job is running."""
    with locked(folder / ".hpcnas-files.lease"):
        yield _read(folder)


def _read(folder: Path) -> Manifest:
    try:
        return dict(json.loads((folder / MANIFEST).read_bytes())["files"])
    except FileNotFoundError, NotADirectoryError:
        return {}
    except ValueError, KeyError, TypeError:
        raise InputError(f"{folder / MANIFEST} is damaged: delete it") from None


def _store(folder: Path, manifest: Manifest) -> None:
    write_atomically(folder / MANIFEST, json.dumps({"files": manifest}, indent=1).encode())


def _is_users(folder: Path, name: str, manifest: Manifest, new_content: bytes) -> bool:
    path = folder / name
    if path.is_symlink() or not path.is_file():
        return os.path.lexists(path)
    if _checksum(path) in manifest.get(name, ()):
        return False
    # A table that has had rows appended has a new checksum, but writing it anew loses nothing.
    return path.stat().st_size > len(new_content) or not new_content.startswith(path.read_bytes())


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _move_aside(path: Path) -> Path:
    names = (f"{path.stem}.yours{f'-{number}' * (number > 1)}{path.suffix}" for number in count(1))
    return path.rename(next(free for free in map(path.with_name, names) if not os.path.lexists(free)))
