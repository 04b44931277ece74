"""Checks a launch before an allocation is spent on it: where each rank runs, and whether it can train."""

import os
import secrets
import socket
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path

from hpcnas import data
from hpcnas.cluster.devices import identified_gpus
from hpcnas.cluster.protocol import Checked, Device, Finished, Key, Order, Pool, Ready, Retired, Setup
from hpcnas.data import cache
from hpcnas.errors import InputError, UserError
from hpcnas.locking import locked
from hpcnas.training.job import CandidateJob
from hpcnas.training.recipes import RECIPES

_ONE_STEP = CandidateJob("convbn(8,pool=2)", RECIPES["default"], steps=1)
_PATIENCE_S = 600.0


def examine(pool: Pool, device: Device, out: Path) -> None:
    """Has every worker check its node and train one step, and prints the results.

    It raises if a run in the folder `out` could not work.
    """
    sample = data.prepare("sample")
    ready: dict[int, Ready] = {}
    verdicts: dict[int, str] = {}
    checked: list[Checked] = []
    with ExitStack() as stack, closing(pool):
        folders = dict.fromkeys([_nearest_folder(out), cache.root()])
        locks = tuple(_lock_in(folder, stack) for folder in folders)
        ranks = pool.start(Setup(sample.folder, sample.options, device, locks_to_check=locks))
        while len(verdicts) < len(ranks) and pool.now() < _PATIENCE_S:
            for rank, report in pool.receive(1.0):
                match report:
                    case Checked():
                        checked.append(report)
                    case Ready():
                        ready[rank] = report
                        pool.send(rank, Order(Key("probe", rank), _ONE_STEP))
                    case Finished(outcome=outcome):
                        verdicts[rank] = f"{outcome.status} {outcome.message}".strip()
                    case Retired(reason):
                        verdicts[rank] = reason

    print(f"Workers are {pool.description}.")
    print(f"rank 0  {socket.gethostname()}  coordinates")
    for rank in ranks:
        where = (
            f"{ready[rank].device}  {ready[rank].model}  cores {list(ready[rank].cores)}  "
            if rank in ready
            else ""
        )
        print(f"rank {rank}  {where}one training step: {verdicts.get(rank, 'no answer')}")
    faults = _by_text((node.host, fault) for node in checked for fault in node.faults)
    warnings = _by_text((node.host, warning) for node in checked for warning in node.warnings)
    warnings += _warnings([*ready.values()], identified_gpus(device).values())
    for line in (*(f"Warning: {text}" for text in warnings), *(f"Fault: {text}" for text in faults)):
        print(line)
    if checked and not faults:
        print(f"Every node can write to {' and '.join(map(str, folders))}, and locks hold there.")
    if failed := [rank for rank in ranks if verdicts.get(rank) != "ok"]:
        raise UserError(f"{len(failed)} of {len(ranks)} workers cannot train")
    if faults:
        raise UserError(faults[0])


def _nearest_folder(path: Path) -> Path:
    """Returns the folder in which the path would be made, or the path itself if it is one."""
    return next(folder for folder in (path.absolute(), *path.absolute().parents) if folder.is_dir())


def _lock_in(folder: Path, stack: ExitStack) -> Path:
    file = folder / f".doctor-{secrets.token_hex(4)}.lease"
    try:
        stack.enter_context(locked(file))
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None
    return file


def _by_text(findings: Iterable[tuple[str, str]]) -> list[str]:
    """Says each finding once, with the hosts that it is true of."""
    hosts = defaultdict(set)
    for host, text in findings:
        hosts[text].add(host)
    return [f"on {', '.join(sorted(names))}, {text}" for text, names in hosts.items()]


def _warnings(workers: list[Ready], gpus_of_rank_zero: Iterable[str] = ()) -> list[str]:
    users = Counter(worker.device for worker in workers)
    found = [
        f"{count} workers share {device}; fewer ranks would do"
        for device, count in users.items()
        if count > 1
    ]
    used = Counter(device.partition(":")[0] for device in users)
    gpus_of = {worker.device.partition(":")[0]: worker.gpus_on_node for worker in workers}
    for host, gpus in gpus_of.items():
        if (unused := len(gpus) - used[host]) > 0:
            found.append(f"{unused} of {host}'s {len(gpus)} GPUs are unused; rank 0 takes none, so add ranks")
    if workers and set(gpus_of_rank_zero) - set(gpus_of.get(socket.gethostname(), ())):
        found.append("rank 0 holds a GPU that no worker can see: ask for GPUs by node, not by task")
    if workers and len(used.keys() | {socket.gethostname()}) < int(os.environ.get("SLURM_JOB_NUM_NODES", 1)):
        found.append("some of the job's nodes have no rank: start hpcnas with srun or mpirun, on all of them")
    return found
