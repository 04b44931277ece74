"""Locks that hold between the nodes of a cluster, on any shared file system.

`flock` will not do: Cray's DVS and some NFS servers refuse it, and Lustre may grant it once on each node.
A lock here is a file that exists while it is held. Its holder touches it, so that others see a kill.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

EXPIRY_S = 20.0  # a lock that has not been touched for this long has lost its holder
_TOUCHES = 20  # in that time
_POLL_S = 0.05


class Busy(Exception):
    """A live process holds the lock."""


@contextmanager
def locked(file: Path, wait: bool = True) -> Iterator[None]:
    """Holds the lock, and makes its folder if need be. Unless it may `wait` for a holder, it raises Busy."""
    from filelock import SoftFileLease, Timeout

    lease = SoftFileLease(file, lease_duration=EXPIRY_S, heartbeat_interval=EXPIRY_S / _TOUCHES)
    seen, since = None, time.monotonic()
    while True:
        try:
            lease.acquire(timeout=_POLL_S)
            break
        except Timeout:
            stamp = _stamp(file)
        if stamp != seen:
            if seen and stamp and not wait:
                raise Busy
            seen, since = stamp, time.monotonic()
        elif time.monotonic() - since > EXPIRY_S:
            # filelock would swap it for its own, by a kind of rename that network file systems lack.
            file.unlink(missing_ok=True)
    try:
        yield
    finally:
        lease.release()


def _stamp(file: Path) -> tuple[int, int] | None:
    """Returns what changes when the file is touched or replaced. The nodes' clocks need not agree."""
    try:
        with file.open("rb") as opened:  # opening makes NFS ask the server, and not its cache
            stat = os.fstat(opened.fileno())
    except FileNotFoundError:
        return None
    return stat.st_ino, stat.st_mtime_ns
