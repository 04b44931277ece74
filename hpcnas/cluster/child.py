"""The trainer's process. It never imports MPI, and whatever happens to it costs one candidate at most."""

import os
import pkgutil
import queue
import signal
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from ctypes import CDLL
from multiprocessing.connection import Connection

from hpcnas.architecture import blocks
from hpcnas.cluster import nvidia
from hpcnas.cluster.checks import check_node
from hpcnas.cluster.devices import Placement
from hpcnas.cluster.protocol import Alive, Finished, Order, Ready, Report, Retired, Setup
from hpcnas.errors import InputError

_REAL_TRAINER = "hpcnas.training.trainer:open_trainer"
_PR_SET_PDEATHSIG = 1
_PROGRESS_EVERY_S = 0.5


def main(parent: Connection) -> None:
    CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    setup: Setup
    placement: Placement
    setup, placement, slots = parent.recv()
    if setup.locks_to_check:
        parent.send(check_node(setup.locks_to_check, placement))
    if setup.device == "gpu" and placement.gpu is None:
        parent.send(Retired("--device gpu was given, but this job has no GPU on that node"))
        return
    try:
        blocks.import_modules(setup.blocks, setup.search_path)
        trainer = pkgutil.resolve_name(setup.trainer or _REAL_TRAINER)(setup.data_folder, setup.data_options)
    except Exception as error:
        parent.send(Retired(_explain(error, placement)))
        return
    ready = Ready(
        placement.name,
        trainer.model,
        slots,
        cores=placement.cores,
        gpus_on_node=placement.gpus_on_node,
        lends_within=placement.lends_within,
        gpu=placement.gpu or "",
    )
    parent.send(ready)
    outbox: queue.SimpleQueue[Report] = queue.SimpleQueue()

    def carry_out(order: Order) -> None:
        last_sent = time.monotonic()

        def report(progress: float) -> None:
            nonlocal last_sent
            if time.monotonic() - last_sent > _PROGRESS_EVERY_S:
                outbox.put(Alive({order.key: progress}))
                last_sent = time.monotonic()

        try:
            outbox.put(Finished(order.key, trainer.run(order.job, report)))
        except BaseException:
            traceback.print_exc()
            os._exit(1)

    def deliver() -> None:
        while True:
            parent.send(outbox.get())

    threading.Thread(target=deliver, daemon=True).start()
    threads = ThreadPoolExecutor(slots)
    while True:
        threads.submit(carry_out, parent.recv())


def _explain(error: Exception, placement: Placement) -> str:
    reason = traceback.format_exception_only(error)[0].strip()
    if placement.gpu is None or isinstance(error, OSError | InputError):
        return reason
    faults = "".join(f": {fault}" for fault in nvidia.installation_faults()[:1])
    return f"JAX cannot use its GPU{faults}. To train without it, pass --device cpu. ({reason})"


if __name__ == "__main__":
    try:
        main(Connection(int(sys.argv[1])))
    except EOFError, ConnectionError:  # the worker has gone
        os._exit(0)
