"""Turns SIGUSR1, SIGTERM and Ctrl-C into a clean stop. Slurm repeats signals, so only the first counts."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from hpcnas.errors import Stopped

STOP_SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)

_received: list[str] = []
_deferring = False


def listen() -> None:
    """Makes the stop signals raise Stopped: at once or, within `deferred`, at the next `check`."""
    for number in STOP_SIGNALS:
        signal.signal(number, _handle)


def check() -> None:
    """Raises Stopped if a signal has been received."""
    if _received:
        raise Stopped(f"stopped by {_received[0]}")


def received() -> bool:
    return bool(_received)


@contextmanager
def deferred(deferring: bool = True) -> Iterator[None]:
    """Holds a stop signal back until the next `check`. With False, a signal raises at once again."""
    global _deferring
    before, _deferring = _deferring, deferring
    try:
        if not deferring:
            check()
        yield
    finally:
        _deferring = before


def _handle(number: int, _frame: object) -> None:
    _received.append(signal.Signals(number).name)
    if len(_received) == 1 and not _deferring:
        check()
