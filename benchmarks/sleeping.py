"""Stands in for training where the machinery is measured: a job sleeps, and its fitness is made up.

SLEEP holds three numbers, in JSON: a candidate's fixed seconds, and those for each FLOP and each parameter.
"""

import json
import math
import os
import time
import zlib
from pathlib import Path

from hpcnas.architecture import Task, parse
from hpcnas.atomic import write_atomically
from hpcnas.training.job import FullJob, Job, Outcome, ScoringJob

TRAINER = "benchmarks.sleeping:Trainer"
SAMPLE = Task((28, 28, 1), 10)


def modelled(job: Job, fixed_s: float, flop_s: float = 0, param_s: float = 0) -> Outcome:
    """Fitness rises gently with size, under noise that is the same for the same network."""
    params, flops = parse(job.architecture).cost(SAMPLE)
    fitness = 0.7 + 0.01 * math.log10(flops) + zlib.crc32(job.architecture.encode()) / 2**32 / 20
    if isinstance(job, ScoringJob):
        return Outcome("ok", fitness, fitness, train_s=1e-3, confusion=((0, 0, 1),))
    if isinstance(job, FullJob):
        write_atomically(Path(job.save_to), b"")
    seconds = 1e-3 if isinstance(job, FullJob) else fixed_s + flop_s * flops + param_s * params
    return Outcome("ok", fitness, fitness, 0.5, job.steps, 1.0, train_s=seconds)


class Trainer:
    model = "sleeping (simulated training)"

    def __init__(self, data_folder, options):
        self.seconds = json.loads(os.environ["SLEEP"])

    def run(self, job, report):
        outcome = modelled(job, *self.seconds)
        time.sleep(outcome.train_s)
        return outcome
