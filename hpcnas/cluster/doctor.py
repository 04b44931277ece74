"""Checks a launch before an allocation is spent on it: who runs where, and whether each can train."""

import socket
from collections import Counter
from contextlib import closing
from pathlib import Path

from hpcnas import data
from hpcnas.cluster.protocol import Device, Finished, Key, Order, Pool, Ready, Retired, Setup
from hpcnas.errors import UserError
from hpcnas.training.job import CandidateJob
from hpcnas.training.recipes import RECIPES

_ONE_STEP = CandidateJob("convbn(8,pool=2)", RECIPES["default"], steps=1)
_PATIENCE_S = 600.0


def examine(pool: Pool, device: Device, out: Path) -> None:
    """Trains one step on every worker, and prints where each runs. It raises if one cannot train."""
    sample = data.prepare("sample")
    ready: dict[int, Ready] = {}
    verdicts: dict[int, str] = {}
    with closing(pool):
        ranks = pool.start(Setup(sample.folder, sample.options, device))
        while len(verdicts) < len(ranks) and pool.now() < _PATIENCE_S:
            for rank, report in pool.receive(1.0):
                match report:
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
    for warning in _warnings(list(ready.values())):
        print(f"Warning: {warning}")
    if failed := [rank for rank in ranks if verdicts.get(rank) != "ok"]:
        raise UserError(f"{len(failed)} of {len(ranks)} workers cannot train")


def _warnings(workers: list[Ready]) -> list[str]:
    users = Counter(worker.device for worker in workers)
    found = [
        f"{count} workers share {device}; fewer ranks would do"
        for device, count in users.items()
        if count > 1
    ]
    used = Counter(device.partition(":")[0] for device in users)
    for host, gpus in {worker.device.partition(":")[0]: worker.gpus_on_node for worker in workers}.items():
        if gpus > used[host]:
            found.append(
                f"{gpus - used[host]} of {host}'s {gpus} GPUs are unused; rank 0 takes none, so add ranks"
            )
    return found
