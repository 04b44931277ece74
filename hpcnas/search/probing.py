"""Brief trainings before the search, to measure the devices' speed and what augmentation the data allows."""

from dataclasses import replace
from statistics import median
from typing import NamedTuple

from hpcnas.architecture import Task
from hpcnas.cluster.protocol import Key
from hpcnas.runs.history import Record
from hpcnas.search.coordinator import Coordinator
from hpcnas.search.phase import Listed, Trial
from hpcnas.spaces import Choices, Limits
from hpcnas.spaces.default import DefaultSpace, usual_flops
from hpcnas.spaces.stages import STARTING_DESIGNS, Design
from hpcnas.training.job import Job
from hpcnas.training.recipes import Recipe

MIRROR = "flip(1)"
_STEPS = 30
_QUICK_STEP_S = 0.005  # a device this quick is probed again, for longer and with a network that loads it
_QUICK_STEPS = 500
# A design, and its size in usual ones. A shallow network compiles sooner, and learns in fewer steps.
_SMALL, _LARGE = (Design((1,), 1.7), 0.3), (STARTING_DESIGNS[0], 12)
_MOST_SHARE = 0.04  # of the time
_LATE_S = 30.0


class Speed(NamedTuple):
    """Of one device. On a GPU, the fixed part is most of a small network's step."""

    fixed_s: float
    flop_s: float  # for each FLOP of one image's forward pass

    def step_s(self, flops: float) -> float:
        return self.fixed_s + self.flop_s * flops


class Findings(NamedTuple):
    speed: Speed | None = None
    tolerated: list[str] | None = None  # augmentations, if any were tried
    error: float = 1.0  # of the probe's network


def shifts(task: Task) -> list[int]:
    """Slight, moderate and strong ones, in pixels."""
    return [round(min(task.shape[:2]) / part) for part in (32, 16, 8)]


def probe(coordinator: Coordinator, recipe: Recipe, time: float | None, augmenting: bool) -> Findings:
    """Without a time budget this reads no clock."""
    tried = (MIRROR, *(f"shift({each})" for each in shifts(coordinator.task) if each))
    recipe = replace(recipe, folds=1, train_on_val=False)
    job = Job(
        "", recipe, _STEPS, most_s=time and _MOST_SHARE * time, augmentations=tried if augmenting else ()
    )

    def tolerated(probes: list[Record]) -> list[str] | None:
        return probes[0].get("tolerated", []) if augmenting else None

    small = _train(coordinator, job, *_SMALL)
    if not small:
        return Findings()
    error = 1 - small[0]["fitness"]
    if not time or _step_s(small) > _QUICK_STEP_S:
        return Findings(Speed(0, _step_s(small) / small[0]["flops"]), tolerated(small), error)
    large = _train(coordinator, replace(job, steps=_QUICK_STEPS), *_LARGE) or small
    added_flops, added_s = large[0]["flops"] - small[0]["flops"], _step_s(large) - _step_s(small)
    flop_s = added_s / added_flops if min(added_flops, added_s) > 0 else _step_s(large) / large[0]["flops"]
    fixed_s = max(_step_s(large) - flop_s * large[0]["flops"], 0)
    return Findings(Speed(fixed_s, flop_s), tolerated(large), error)


def _train(coordinator: Coordinator, job: Job, design: Design, size: float) -> list[Record]:
    """Against the clock, every device trains it."""
    history, task = coordinator.run.history, coordinator.task
    plain = Choices(lr=(job.recipe.lr,), flip=(0,), shift=(0,))
    network = DefaultSpace(task, Limits(flops=size * usual_flops(task), choices=plain)).widest(design)
    if not network:
        return []
    first, job = history.next_number("probe"), replace(job, architecture=str(network))
    trials = [
        Trial(Key("probe", first + each), job) for each in range(coordinator.devices if job.most_s else 1)
    ]
    coordinator.carry_out(Listed(trials, {}, job.most_s and coordinator.now() + job.most_s + _LATE_S))
    return [each for each in history.succeeded("probe") if each["trial"] >= first]


def _step_s(probes: list[Record]) -> float:
    """A trainer of the user's own may not time its steps."""
    return median(each["step_s"] or each["train_s"] / each["steps"] for each in probes)
