"""The trainer that a worker runs."""

import os

from hpcnas.cluster.devices import own_cores
from hpcnas.training.job import CandidateJob
from hpcnas.training.trainer import open_trainer


def contender(data, recipe, steps, gpu):
    first, *others = own_cores()
    lent = () if gpu else tuple((core,) for core in others)
    if lent:  # as in a full training, which has a process on each core
        os.sched_setaffinity(0, [first])
    trainer = open_trainer(data.folder, data.options)

    def train(architecture, stepped):
        outcome = trainer.run(
            CandidateJob(str(architecture), recipe, steps, lent=lent),
            lambda share: stepped(lambda: None, round(share * steps)),
        )
        if outcome.status not in ("ok", "diverged"):
            raise RuntimeError(outcome.message)
        return outcome.accuracy

    return train
