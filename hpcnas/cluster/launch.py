"""Finds out how this process was launched, and gives it its part: rank 0's or a worker's."""

import os
import sys
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING

from hpcnas.cluster import signals
from hpcnas.errors import InputError

if TYPE_CHECKING:
    from hpcnas.cluster.protocol import Pool

_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_RANKS = ("PMI_RANK", "OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "PMIX_RANK", "PALS_RANKID")


def _launcher_size() -> int:
    # An interactive shell from `srun --pty` is one process, whatever the size of its step.
    names = [name for name in _SIZES if not (name.startswith("SLURM") and "SLURM_PTY_PORT" in os.environ)]
    return max(int(os.environ.get(name, 1)) for name in names)


def _launcher_rank() -> int:
    return next((int(os.environ[name]) for name in (*_RANKS, "SLURM_PROCID") if name in os.environ), 0)


def run_on_rank_zero(main: Callable[[Pool | None], int], launched: float) -> int:
    """Calls `main` on rank 0 with a pool of the other ranks, or with None, and returns the exit status.

    Only rank 0 reads arguments and files, so a mistake in them is reported once.
    """
    if _launcher_size() == 1 and not any(name in os.environ for name in _RANKS):
        return main(None)
    with signals.deferred():
        try:
            from hpcnas.cluster import mpi
        except (ImportError, RuntimeError) as error:
            return _refuse(
                f"mpi4py found no MPI library: load the cluster's, or install the 'mpich' extra ({error})"
            )
        if mpi.WORLD.size == 1:
            return main(None) if _launcher_size() == 1 else _refuse(_mismatch(mpi.LIBRARY))
        try:
            if mpi.WORLD.rank:
                mpi.serve()
                return 0
            pool = mpi.MpiPool(launched)
            status = main(pool)
            pool.close()
        except BaseException:  # it would end this rank alone, and the others would wait for ever
            traceback.print_exc()
            mpi.WORLD.Abort(1)
        if pool.lost_a_rank:  # MPI's own shutdown would wait for it
            sys.stdout.flush()
            mpi.WORLD.Abort(status)
        return status


def _mismatch(library: str) -> str:
    return (
        f"the launcher started {_launcher_size()} processes, but each believes it is rank 0 of 1: the "
        f"launcher does not match the MPI library ({library}). Use that library's own mpirun, or "
        "`srun --mpi=pmi2` for MPICH and `srun --mpi=pmix` for Open MPI."
    )


def _refuse(reason: str) -> int:
    if _launcher_rank() == 0:
        raise InputError(reason)
    return 0
