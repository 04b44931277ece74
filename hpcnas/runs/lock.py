"""Keeps two jobs out of one run's folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from hpcnas.errors import InputError, UserError


class RunLock:
    """A lock that this job holds on a run's folder."""

    def __init__(self, file: Path, identity: os.stat_result) -> None:
        self._file, self._identity = file, identity

    def check(self) -> None:
        """Raises if the folder has been removed or replaced, since another job may own that path by now."""
        try:
            held = os.path.samestat(self._identity, self._file.stat())
        except FileNotFoundError, NotADirectoryError:
            held = False
        if not held:
            raise UserError(
                f"{self._file.parent} or its lock was removed while this job ran, so it has stopped"
            )


@contextmanager
def lock_run(path: Path) -> Iterator[RunLock]:
    """Makes the folder and locks it. The lock ends with its process, however that ends."""
    file = path.absolute() / ".lock"
    lock = FileLock(file)
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"another job is running in {path}: wait for it, or choose another --out. "
            "(On a file system without locks, a killed job leaves .lock there: delete it.)"
        ) from None
    except OSError as error:
        raise InputError(f"cannot write to {path}: {error.strerror}") from None
    try:
        with file.open("rb") as held:  # while it is open, no new file can get its inode's number
            yield RunLock(file, os.fstat(held.fileno()))
    finally:
        lock.release()
