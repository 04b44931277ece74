"""Stand-ins for training on a simulated cluster."""

from dataclasses import replace

from hpcnas.architecture import Task, parse
from hpcnas.errors import Stopped
from hpcnas.runs.events import Dispatch, Trial
from hpcnas.training.job import CandidateJob, FullJob, Outcome, ScoringJob
from tests.pretend import outcome_of

TASK = Task((8, 8, 1), 3)


def modelled(job, rate=1e9):
    """Takes as long as its FLOPs at this rate, and keeps to its deadlines."""
    if isinstance(job, ScoringJob):
        return outcome_of(job)
    step_s = 3 * parse(job.architecture).cost(TASK).flops * job.recipe.batch / rate / (1 + len(job.lent))
    hurry_s = job.deadline_s if isinstance(job, FullJob) else None
    seconds = min(job.steps * job.recipe.folds * step_s, hurry_s or 1e99, job.max_train_s or 1e99)
    if getattr(job, "most_step_s", None):
        seconds = min(seconds, max(job.steps * job.most_step_s, job.least_steps * step_s))
    if isinstance(job, CandidateJob) and job.deadline_s is not None and seconds > job.deadline_s:
        return Outcome("out_of_time", train_s=min(1.0, job.deadline_s))
    return outcome_of(replace(job, steps=max(1, round(seconds / step_s))), seconds)


def scoring_alike(job, rate=1e9):
    """Gives every network the same fitness, so that the finalist is the one that was planned for."""
    outcome = modelled(job, rate)
    return replace(outcome, fitness=outcome.fitness and 0.5)


def is_final(job, number):
    return isinstance(job, FullJob) and job.save_to.endswith(f"final-{number}.safetensors")


def stopping_after(count):
    left = iter(range(count))

    def pretend(job):
        if next(left, None) is None:
            raise Stopped("pretended")
        return modelled(job)

    return pretend


def order(number, kind=Dispatch, **fields):
    """Makes up the dispatch of a candidate, with these fields."""
    usual = {"purpose": "search", "architecture": f"dense({number + 1})", "params": 1, "flops": 1, "rank": 1}
    return kind(**usual | {"trial": number, "at_s": 0, "started_s": 0} | fields)


def trial(number, **fields):
    """Makes up a finished candidate, with these fields."""
    return order(number, Trial, **{"status": "ok", "finished_s": 1} | fields)
