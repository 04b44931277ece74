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

_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE")
_RANKS = ("PMI_RANK", "OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "PMIX_RANK", "PALS_RANKID")


def _launcher_size() -> int:
    """Returns how many processes the launcher says that it started, or 1 if it does not say."""
    # An interactive shell from `srun --pty` is one process, whatever the size of its step.
    names = _SIZES if _is_in_slurms_terminal() else (*_SIZES, "SLURM_STEP_NUM_TASKS")
    return max(int(os.environ.get(name, 1)) for name in names)


def _is_in_slurms_terminal() -> bool:
    """Says whether this process runs in the terminal of `srun --pty`.

    A job step that is started from that shell inherits SLURM_PTY_PORT, but not the terminal.
    """
    if "SLURM_PTY_PORT" not in os.environ:
        return False
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY))
    except OSError:
        return False
    return True


def _launcher_rank() -> int:
    return next((int(os.environ[name]) for name in (*_RANKS, "SLURM_PROCID") if name in os.environ), 0)


def _is_alone() -> bool:
    """Says whether this process is surely the only one, so that MPI need not be started."""
    names = set(_RANKS)
    if os.environ.get("PMIX_NAMESPACE", "").startswith("slurm."):  # some sites set these for every step
        names.remove("PMIX_RANK")
    return _launcher_size() == 1 and not names & os.environ.keys()


def run_on_rank_zero(main: Callable[[Pool | None], int], launched: float) -> int:
    """Calls `main` on rank 0 with a pool of the other ranks, or with None, and returns the exit status.

    Only rank 0 reads arguments and files, so a mistake in them is reported once.
    """
    if _is_alone():
        return main(None)
    if "mpi4py.MPI" not in sys.modules:
        # Cray's modules turn this on, and MPI then aborts in any program that was not linked for GPUs.
        os.environ["MPICH_GPU_SUPPORT_ENABLED"] = "0"
    with signals.deferred():
        try:
            from hpcnas.cluster import mpi
        except (ImportError, RuntimeError) as error:
            reason = (
                f"mpi4py found no MPI library: load the cluster's, or install the 'mpich' extra ({error})"
            )
            if _launcher_size() > 1:
                return _refuse(reason)
            if _launcher_rank():  # rank 0 cannot know that there are others
                raise InputError(reason) from None
            return main(None)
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
            mpi.abort(1)
        if pool.lost_a_rank:  # MPI's own shutdown would wait for it
            mpi.abort(status)
        return status


def _mismatch(library: str) -> str:
    return (
        f"the launcher started {_launcher_size()} processes, but each believes it is rank 0 of 1: the "
        f"launcher does not match the MPI library ({library}). Use that library's own mpirun, or "
        "`srun --mpi=pmi2` for MPICH, `srun --mpi=pmix` for Open MPI, `srun --mpi=cray_shasta` for Cray "
        "MPICH, and `I_MPI_PMI_LIBRARY=libpmi2.so srun --mpi=pmi2` for Intel MPI."
    )


def _refuse(reason: str) -> int:
    if _launcher_rank() == 0:
        raise InputError(reason)
    return 0
