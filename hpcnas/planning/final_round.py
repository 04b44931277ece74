"""Works out how the full trainings share the devices and the time."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from hpcnas.planning.inputs import Allocation, Problem
from hpcnas.planning.policy import Policy


def trainings_needed(problem: Problem, policy: Policy) -> int:
    """Counts the full trainings that take place even on one device, in turns."""
    return (policy.front_networks if problem.pareto else 1) + problem.has_named_baseline


def gpu_group_sizes(gpus: int, batch: int, flops: float, policy: Policy) -> list[int]:
    """Lists the numbers of GPUs that could usefully share the training of a network with these FLOPs."""
    most = min(
        2 ** math.ceil(policy.gpu_group_growth * math.log2(gpus)),
        policy.most_gpus_in_a_group,
        batch / policy.least_gpu_slice,
        batch * flops / policy.least_gpu_flops,
    )
    return [1, *(size for size in range(2, int(most) + 1) if size.bit_count() == 1 and not batch % size)]


@dataclass(frozen=True)
class FinalRound:
    """Describes how many full trainings run at once, and on how many devices each."""

    group_size: int  # the devices of one data-parallel training
    parallel: int  # trainings at once
    needed: int  # trainings that take place, however few can run at once
    policy: Policy
    on_gpus: bool = False

    @classmethod
    def on(
        cls, allocation: Allocation, needed: int, batch: int, policy: Policy, most_gpus: int = 1
    ) -> FinalRound:
        """Makes the largest groups that let the needed trainings run at once and leave few devices idle.

        A group of GPUs has at most `most_gpus`, which is one of the `gpu_group_sizes`.
        """
        sizes: Iterable[int] = range(min(policy.most_in_a_group, batch // policy.least_slice), 1, -1)
        if allocation.on_gpus:
            sizes = (2**power for power in range(most_gpus.bit_length() - 1, 0, -1))
        for size in sizes:
            groups = sum(pool // size for pool in allocation.pools)
            if groups >= max(needed, policy.least_used * allocation.devices / size):
                return cls(size, groups, needed, policy, allocation.on_gpus)
        return cls(1, allocation.devices, needed, policy, allocation.on_gpus)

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
        tests_s = policy.test_s * (self.rounds - 1) + self._regrouping_s / 2
        return policy.closing_s + policy.closing_s_a_trial * trials + tests_s

    def overhead_s(self, trials: int = 0) -> float:
        """Estimates all of the final round's time that is not training."""
        return self.closing_s(trials) + self.policy.between_trainings_s * self.rounds + self._regrouping_s / 2

    @property
    def _regrouping_s(self) -> float:
        return self.policy.regrouping_s if self.on_gpus and self.group_size > 1 else 0
