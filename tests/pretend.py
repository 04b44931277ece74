"""Stands in for training, so that tests of the machinery take moments. PRETEND holds its instructions."""

import json
import os
import signal
import time
import zlib
from dataclasses import replace
from pathlib import Path

from hpcnas.atomic import write_atomically
from hpcnas.training.job import Outcome, ProbeJob, ScoringJob

TRAINER = "tests.pretend:Trainer"


def outcome_of(job, seconds=0.0):
    """The same for a network with and without mixup. Validation and test disagree about which is better."""
    score = zlib.crc32(job.architecture.replace(" mixup(0.2)", "").encode()) % 1000 / 2000
    if isinstance(job, ScoringJob):
        return Outcome("ok", 0.9 - score, 0.9 - score, train_s=1e-3, confusion=((0, 0, 1),))
    score += 0.4
    if job.save_to and score > getattr(job, "save_above", -1):
        write_atomically(Path(job.save_to), job.architecture.encode())
    return Outcome(
        "ok", score, score, 0.5, job.steps_before + job.steps, 1.0, train_s=max(float(seconds), 1e-3)
    )


class Trainer:
    model = "pretend"

    def __init__(self, data_folder, options):
        self.told = json.loads(os.environ.get("PRETEND", "{}"))
        self.scratch = Path(self.told.get("scratch", "."))
        if (self.scratch / f"broken-{os.getppid()}").exists() or self.told.get("broken"):
            raise RuntimeError("the device is broken")

    def run(self, job, report):
        fault = None if isinstance(job, ProbeJob) else self._fault(job)  # probes are spared
        if fault == "break":
            (self.scratch / f"broken-{os.getppid()}").touch()
        if fault in ("segfault", "break"):
            signal.raise_signal(signal.SIGSEGV)  # in this thread: it would outrun a signal to the process
        if fault == "hang":
            time.sleep(1000)
        if fault:
            return Outcome(fault, message="=pretended")
        ends = time.monotonic() + self.told.get("seconds", 0)
        while time.monotonic() < ends:
            time.sleep(0.01)
            report(0.5)
        return replace(
            outcome_of(job, self.told.get("seconds", 0)),
            validate_s=os.getpid() * float(self.told.get("pids", 0)),
        )

    def _fault(self, job):
        """Each of `faults` strikes one job; `always` strikes every job whose text contains the key."""
        if job.batch_halvings < self.told.get("batch_halvings", 0):
            return "out_of_memory"
        for number, fault in enumerate(self.told.get("faults", [])):
            try:
                (self.scratch / f"fault-{number}").touch(exist_ok=False)
            except FileExistsError:
                continue
            return fault
        return next(
            (fault for text, fault in self.told.get("always", {}).items() if text in job.architecture), None
        )
