"""Starts every process, and turns errors into one message and an exit status."""

import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from hpcnas.cluster import signals, slurm
from hpcnas.cluster.launch import run_on_rank_zero
from hpcnas.errors import UserError

if TYPE_CHECKING:
    from hpcnas.cluster.protocol import Pool

_BEFORE_MAIN_S = 0.5  # an allowance for the launcher and the interpreter, which count towards --time


def main() -> int:
    """Runs the command on rank 0, and a worker on every other rank. Returns the exit status."""
    launched = time.monotonic() - _BEFORE_MAIN_S
    signals.listen()  # before the slow imports, during which Slurm's warning would be fatal
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]

    def run_command(pool: Pool | None) -> int:
        with signals.deferred(False):
            from hpcnas.cli.arguments import read_arguments
            from hpcnas.cli.commands import Launch

            command, arguments = read_arguments(sys.argv[1:])
            command.run(Launch(pool, launched), arguments)
        return 0

    def lead(pool: Pool | None) -> int:
        status = 1  # if an exception ends it
        try:
            status = _exit_status(lambda: run_command(pool))
        finally:
            slurm.leave_last_status(status)
        return status

    return _exit_status(lambda: run_on_rank_zero(lead, launched))


def _exit_status(work: Callable[[], int]) -> int:
    try:
        return work()
    except SystemExit as leaving:  # --help and --version
        return int(leaving.code or 0)
    except UserError as error:
        print(f"hpcnas: {error}", file=sys.stderr, flush=True)
        return error.exit_status
