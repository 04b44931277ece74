"""Gives the candidates of a search against the clock equal seconds, rather than equal steps."""

from collections.abc import Iterable
from dataclasses import replace

from hpcnas.architecture import parse
from hpcnas.cluster.protocol import Ready
from hpcnas.planning.policy import Policy
from hpcnas.runs.events import Trial
from hpcnas.spaces import Space
from hpcnas.training.job import CandidateJob


class EqualSeconds:
    """Knows how long a step of the first starting network takes, and gives a slower candidate fewer steps.

    Only networks of other families get more steps for being quicker. Among close relatives, the
    smallest would otherwise always lead.
    """

    def __init__(self, networks: list[str], estimate_s: float, space: Space, policy: Policy) -> None:
        """`networks` are the first starting network and its rivals. With none, no job is changed.

        `estimate_s` is the planner's, for the rivals that start before the first network has been timed.
        """
        self._networks, self._space, self._policy = networks, space, policy
        self._step_s, self._estimate_s = 0.0, estimate_s / policy.most_overestimate

    def note(self, trial: Trial) -> None:
        if trial.status == "ok" and trial.architecture in self._networks[:1]:
            self._step_s = trial.usual_step_s

    def applied_to(self, job: CandidateJob) -> CandidateJob:
        """Returns the job with the seconds that the first network would take for it."""
        if not self._networks or job.architecture == self._networks[0]:
            return job
        if job.architecture in self._networks or self._space.is_of_other_family(parse(job.architecture)):
            return self._as_rival(job)
        return replace(job, most_step_s=self._step_s * self._policy.equal_seconds_slack or None)

    def _as_rival(self, job: CandidateJob) -> CandidateJob:
        """Allows more steps if they are quick. A mere estimate takes none away."""
        if not (step_s := self._step_s or self._estimate_s):
            return job
        most, least = self._policy.most_rival_steps, self._policy.least_steps if self._step_s else job.steps
        return replace(job, steps=round(job.steps * most), most_step_s=step_s / most, least_steps=least)


def step_times_compare(workers: Iterable[Ready]) -> bool:
    """Tells whether step times compare. They do not on unlike devices, or where trainings share a GPU."""
    kinds = {(worker.model, worker.slots) for worker in workers}
    return len(kinds) == 1 and kinds.pop()[1] == 1
