"""The trainer that a worker runs."""

from hpcnas.training.job import CandidateJob
from hpcnas.training.loop import open_trainer


def contender(data, recipe, steps, gpu):
    trainer = open_trainer(data.folder, data.options)

    def train(architecture, stepped):
        outcome = trainer.run(
            CandidateJob(str(architecture), recipe, steps),
            lambda share: stepped(lambda: None, round(share * steps)),
        )
        if outcome.status not in ("ok", "diverged"):
            raise RuntimeError(outcome.message)
        return outcome.accuracy

    return train
