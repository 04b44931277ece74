"""Works out how the full trainings share the devices and the time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from hpcnas.planning.inputs import Problem
from hpcnas.planning.policy import Policy


def trainings_needed(problem: Problem, policy: Policy) -> int:
    """Counts the full trainings that take place even on one device, in turns."""
    return (policy.front_networks if problem.pareto else 1) + problem.has_named_baseline


@dataclass(frozen=True)
class FinalRound:
    """Describes how many full trainings run at once, and on how many devices each."""

    group_size: int  # the devices of one data-parallel training
    parallel: int  # trainings at once
    needed: int  # trainings that take place, however few can run at once
    policy: Policy

    @classmethod
    def on(cls, pools: Sequence[int], needed: int, batch: int, policy: Policy) -> FinalRound:
        """Makes the largest groups that let the needed trainings run at once and leave few devices idle."""
        for size in range(min(policy.most_in_a_group, batch // policy.least_slice), 1, -1):
            groups = sum(pool // size for pool in pools)
            if groups >= max(needed, policy.least_used * sum(pools) / size):
                return cls(size, groups, needed, policy)
        return cls(1, sum(pools), needed, policy)

    @property
    def rounds(self) -> int:
        """How many trainings a group takes on, one after another."""
        return max(math.ceil(self.needed / self.parallel), 1)

    @property
    def speed(self) -> float:
        """The steps that a training gets, as a multiple of those that one device would take in that time."""
        return self.group_size**self.policy.group_gain / self.rounds

    def closing_s(self, trials: int = 0) -> float:
        """Estimates the time from the last training's end to the job's."""
        policy = self.policy
        return policy.closing_s + policy.closing_s_a_trial * trials + policy.test_s * (self.rounds - 1)

    def overhead_s(self, trials: int = 0) -> float:
        """Estimates all of the final round's time that is not training."""
        return self.closing_s(trials) + self.policy.between_trainings_s * self.rounds
