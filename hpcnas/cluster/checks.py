"""What `doctor` has each worker check on its own node."""

import tempfile
from pathlib import Path

from hpcnas.cluster import nvidia
from hpcnas.cluster.devices import Placement
from hpcnas.cluster.protocol import Checked
from hpcnas.locking import Busy, locked
from hpcnas.training.memory import host_memory_bytes

_LEAST_CPU_GIB = 1  # for a worker's processes, with a network of usual size
_LEAST_GPU_GIB = 4  # CUDA's libraries and four compilations at once need more of the host


def check_node(locks: tuple[Path, ...], placement: Placement) -> Checked:
    """Checks this node's shared folders, memory and GPU installation.

    `locks` are the lock files that rank 0 holds, one in each folder that all nodes must share.
    """
    faults, warnings = [*filter(None, map(_fault_of_folder, locks))], []
    gib = host_memory_bytes() / placement.workers_on_node / 2**30
    if gib < (least := _LEAST_GPU_GIB if placement.gpu else _LEAST_CPU_GIB):
        warnings.append(
            f"each worker has {gib:.1f} GiB of memory, and should have {least}: raise --mem-per-cpu"
        )
    if placement.gpu:
        warnings += nvidia.installation_faults()
    if placement.gpu and len(placement.cores) == 1:
        warnings.append(
            "a GPU's worker compiles on one core: raise --cpus-per-task, or give Open MPI --bind-to none"
        )
    return Checked(placement.host, tuple(faults), tuple(warnings))


def _fault_of_folder(lock: Path) -> str | None:
    folder = lock.parent
    try:
        if not lock.exists():
            return f"{folder} is not shared with rank 0's node"
        tempfile.NamedTemporaryFile(dir=folder).close()
        with locked(lock, wait=False):
            return f"a lock in {folder} does not keep other nodes out, so two jobs could damage one run"
    except Busy:
        return None
    except OSError as error:
        return f"cannot write to {folder}: {error.strerror}"
