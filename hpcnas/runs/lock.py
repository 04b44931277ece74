"""Keeps two jobs out of one run's folder."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hpcnas.errors import InputError, UserError
from hpcnas.locking import Busy, locked


class RunLock:
    """A lock that this job holds on a run's folder."""

    def __init__(self, file: Path, identity: os.stat_result) -> None:
        self._file, self._identity = file, identity

    def check(self) -> None:
        """Raises if the lock has been removed or replaced, since another job may own that path by now."""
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
    """Makes the folder and locks it. If this process is killed, the next job takes the lock over."""
    file = path.absolute() / ".lease"
    with ExitStack() as stack:
        try:
            path.mkdir(parents=True, exist_ok=True)
            stack.enter_context(locked(file, wait=False))
            held = stack.enter_context(file.open("rb"))  # while it is open, no new file gets its inode
        except Busy:
            raise InputError(
                f"another job is running in {path}: wait for it, or choose another --out"
            ) from None
        except OSError as error:
            raise InputError(f"cannot write to {path}: {error.strerror}") from None
        yield RunLock(file, os.fstat(held.fileno()))
