"""Trains briefly before a search, to measure the devices' speed and which augmentation keeps the labels."""

from dataclasses import replace
from statistics import median

from hpcnas.architecture.blocks import Chain
from hpcnas.engine.coordinator import Coordinator
from hpcnas.engine.phase import Assignment, FixedJobs
from hpcnas.planning import estimates
from hpcnas.planning.inputs import Measurements, Problem, Speed
from hpcnas.planning.policy import Policy
from hpcnas.planning.regularisation import first_tried
from hpcnas.runs.events import Trial
from hpcnas.spaces import Choices, Limits
from hpcnas.spaces.default import DefaultSpace, least_flops, usual_flops
from hpcnas.spaces.families import AnyDesign
from hpcnas.spaces.stages import STARTING_DESIGNS, Design, resizings
from hpcnas.training.job import ProbeJob
from hpcnas.workflow.judging import LATE_S, judgements

_SHALLOW = Design((1,), 1.7)  # it compiles sooner than a starting network, and learns in fewer steps


def probe(coordinator: Coordinator, problem: Problem, time_s: float | None, policy: Policy) -> Measurements:
    """Times a small network on every device, and a large one too if the devices are quick."""

    def train(design: AnyDesign, size: float, steps: int) -> list[Trial]:
        """Returns the successful probes. Against the clock, every device takes one."""
        history, max_s = coordinator.run.history, time_s and time_s * policy.probe_share
        job = ProbeJob(
            _widest(design, size, problem),
            replace(problem.recipe, folds=1),
            steps,
            max_train_s=max_s,
            augmentations=first_tried(problem.task, policy) if problem.plans_augmentation else (),
        )
        first = history.next_number("probe")
        numbers = range(first, first + (coordinator.devices if max_s else 1))
        latest = max_s and coordinator.now() + max_s + LATE_S
        coordinator.carry_out(FixedJobs([Assignment(number, job) for number in numbers], {}, latest))
        return [trial for trial in history.succeeded("probe") if trial.trial >= first]

    if not (problem.plans_augmentation or (time_s and problem.needs_speed)):
        return Measurements()
    if not (small := train(_SHALLOW, policy.probe_size, policy.probe_steps)):
        coordinator.display.say("The probe failed, so the plan assumes the speed of one CPU core.")
        speed = estimates.cautious_speed(problem.recipe.batch)
    elif not time_s or _step_s(small) > policy.quick_step_s:
        speed = _speed(small, [])
    else:
        speed = _speed(small, train(STARTING_DESIGNS[0], policy.quick_probe_size, policy.quick_probe_steps))
    return replace(judgements(coordinator.run.history, problem, policy), speed=speed)


def _widest(design: AnyDesign, size: float, problem: Problem) -> str:
    """Returns the design's text, without augmentation and at `size` times the usual FLOPs."""
    task, resolutions = problem.task, tuple(problem.choices.get("resolution", problem.resolutions()))
    plain = Choices(lr=(problem.recipe.lr,), flip=(0,), shift=(0,), resolution=resolutions)
    resized = task._replace(shape=Chain(resizings(task.shape, resolutions)[0]).output(task.shape))
    flops = max(size * usual_flops(resized), least_flops(resized))
    return str(DefaultSpace(task, Limits(flops=flops, choices=plain)).widest(design) or "gap")


def _speed(small: list[Trial], large: list[Trial]) -> Speed:
    """Fits a line through the step times of two networks, or through that of one and the origin."""
    start_s = median(trial.compile_s for trial in large or small)
    if not large:
        return Speed(0, _step_s(small) / small[0].flops, start_s)
    added_flops, added_s = large[0].flops - small[0].flops, _step_s(large) - _step_s(small)
    flop_s = added_s / added_flops if min(added_flops, added_s) > 0 else _step_s(large) / large[0].flops
    return Speed(max(_step_s(large) - flop_s * large[0].flops, 0), flop_s, start_s)


def _step_s(probes: list[Trial]) -> float:
    return median(trial.usual_step_s for trial in probes)
