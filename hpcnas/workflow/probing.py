"""Trains briefly before a search, to measure the devices' speed and which augmentation keeps the labels."""

from collections.abc import Callable
from dataclasses import replace
from statistics import median

from hpcnas.engine.coordinator import Coordinator
from hpcnas.engine.phase import Assignment, FixedJobs
from hpcnas.planning import estimates
from hpcnas.planning.inputs import Allocation, Measurements, Problem, Speed
from hpcnas.planning.plan import Plan
from hpcnas.planning.planner import make_plan
from hpcnas.planning.policy import Policy
from hpcnas.planning.regularisation import FLIP, shifts, undecided
from hpcnas.runs.events import Trial
from hpcnas.spaces import Choices, Limits
from hpcnas.spaces.default import DefaultSpace, least_flops, usual_flops
from hpcnas.spaces.stages import STARTING_DESIGNS, Design
from hpcnas.training.job import ProbeJob

_SHALLOW = Design((1,), 1.7)  # it compiles sooner than a starting network, and learns in fewer steps
_LATE_S = 30.0


def probe_and_plan(
    coordinator: Coordinator, problem: Problem, allocation: Callable[[], Allocation], policy: Policy
) -> tuple[Plan, Measurements]:
    """Measures what the planner needs, and plans. Without a time budget this reads no clock.

    While the plan would use an augmentation about which the probe is undecided, the probe trains for longer.
    """
    time_s, earlier = allocation().time_s, coordinator.run.history.plan
    prober = _Prober(coordinator, problem, time_s, policy)
    is_needed = problem.plans_augmentation or (time_s and problem.needs_speed)
    found = prober.measure() if is_needed else Measurements()
    began_s = coordinator.now()
    while True:
        plan = make_plan(problem, allocation(), found, policy, earlier)
        wanted = undecided(plan, problem, found, policy)
        steps = prober.steps * policy.longer_probe_growth
        final_steps = problem.recipe.steps(plan.expected_epochs or plan.final_epochs, problem.images)
        ends_s = coordinator.now() + steps * prober.step_s
        if not wanted or steps * policy.longer_probe_growth > final_steps:
            return plan, found
        if time_s and ends_s > began_s + policy.longer_probes_share * time_s:
            return plan, found
        if not (longer := prober.try_for_longer(found, steps, wanted)):
            return plan, found
        found = longer


class _Prober:
    def __init__(
        self, coordinator: Coordinator, problem: Problem, time_s: float | None, policy: Policy
    ) -> None:
        self._coordinator, self._problem, self._time_s, self._policy = coordinator, problem, time_s, policy
        self._network = self._widest(_SHALLOW, policy.probe_size)
        # Those of the longest probe so far.
        self.steps, self.step_s = policy.probe_steps, 0.0

    def measure(self) -> Measurements:
        """Times a small network on every device, and a large one too if the devices are quick."""
        problem, policy = self._problem, self._policy
        sizes = dict.fromkeys(filter(None, shifts(problem.task, policy)))
        tried = (FLIP, *(f"shift({size})" for size in sizes)) if problem.plans_augmentation else ()
        small = self._train(self._network, policy.probe_steps, tried, timed=True)
        if not small:
            self._coordinator.display.say("The probe failed, so the plan assumes the speed of one CPU core.")
            return Measurements(estimates.cautious_speed(problem.recipe.batch))
        self.step_s = small_s = _step_s(small)
        found = Measurements(Speed(0, small_s / small[0].flops), 1 - (small[0].accuracy or 0))
        if not self._time_s or small_s > policy.quick_step_s:
            return _with_judgements(found, small[0], tried)
        network = self._widest(STARTING_DESIGNS[0], policy.quick_probe_size)
        if not (large := self._train(network, policy.quick_probe_steps, tried, timed=True)):
            return _with_judgements(found, small[0], tried)
        self._network, self.steps, self.step_s = network, policy.quick_probe_steps, _step_s(large)
        added_flops, added_s = large[0].flops - small[0].flops, self.step_s - small_s
        flop_s = added_s / added_flops if min(added_flops, added_s) > 0 else self.step_s / large[0].flops
        speed = Speed(max(self.step_s - flop_s * large[0].flops, 0), flop_s)
        return _with_judgements(replace(found, speed=speed), large[0], tried)

    def try_for_longer(self, found: Measurements, steps: int, wanted: frozenset[str]) -> Measurements | None:
        """Judges some augmentations again, after a longer training. Returns None if that fails."""
        self.steps, tried = steps, tuple(sorted(wanted))
        probes = self._train(self._network, steps, tried, timed=False)
        return _with_judgements(found, probes[0], tried) if probes else None

    def _widest(self, design: Design, size: float) -> str:
        task = self._problem.task
        plain = Choices(lr=(self._problem.recipe.lr,), flip=(0,), shift=(0,))
        flops = max(size * usual_flops(task), least_flops(task))
        return str(DefaultSpace(task, Limits(flops=flops, choices=plain)).widest(design) or "gap")

    def _train(self, network: str, steps: int, augmentations: tuple[str, ...], timed: bool) -> list[Trial]:
        """Returns the successful probes. Against the clock, every device takes one that is `timed`."""
        coordinator, history, policy = self._coordinator, self._coordinator.run.history, self._policy
        max_s = self._time_s and self._time_s * (policy.probe_share if timed else policy.longer_probes_share)
        recipe = replace(self._problem.recipe, folds=1)
        job = ProbeJob(network, recipe, steps, max_train_s=max_s, augmentations=augmentations)
        first = history.next_number("probe")
        numbers = range(first, first + (coordinator.devices if max_s and timed else 1))
        latest = max_s and coordinator.now() + max_s + _LATE_S
        coordinator.carry_out(FixedJobs([Assignment(number, job) for number in numbers], {}, latest))
        return [probe for probe in history.succeeded("probe") if probe.trial >= first]


def _with_judgements(found: Measurements, probe: Trial, tried: tuple[str, ...]) -> Measurements:
    harmful = frozenset(tried) - {*probe.tolerated, *probe.undecided}
    return replace(found, tolerated=found.tolerated.union(probe.tolerated), harmful=found.harmful | harmful)


def _step_s(probes: list[Trial]) -> float:
    """Returns the median time of a step. A trainer of the user's own may not time its steps."""
    return median(probe.step_s or probe.train_s / probe.steps for probe in probes)
