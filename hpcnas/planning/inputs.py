"""What the planner is told: the problem, the allocation, and what has been measured."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from hpcnas.architecture import Task
from hpcnas.spaces import Choices, Limits, Space
from hpcnas.training.recipes import Recipe


@dataclass(frozen=True)
class Problem:
    """What is searched, and under which of the user's limits."""

    task: Task
    images: int  # that a candidate trains on
    recipe: Recipe
    space_type: type[Space]
    limits: Limits = field(default_factory=Limits)
    choices: Mapping[str, list] = field(default_factory=dict)  # the user's own
    stops_early: bool = False  # whether the strategy wants successive halving
    pareto: bool = False
    has_named_baseline: bool = False
    has_backbones: bool = False
    has_few_val_images: bool = False
    can_cross_validate: bool = False  # whether the planner may choose that, for want of validation images
    shrink_factor: float = 1  # that brings the images to the area of 96x96, if they are larger

    def space(self, max_flops: float | None = None, planned: Mapping[str, list] | None = None) -> Space:
        """Returns the space under a planned limit and planned choices. The user's choices come first."""
        lists = {"resolution": self.resolutions(), **(planned or {}), **self.choices}
        choices = Choices(**{name: tuple(values) for name, values in lists.items()})
        return self.space_type(
            self.task, self.limits._replace(flops=max_flops or self.limits.flops, choices=choices)
        )

    def resolutions(self, growth: float = 1) -> list[int]:
        """Lists three resolutions to search, from `growth` times 96x96 down, or none for smaller images."""
        side = min(self.shrink_factor * growth, 1) * max(self.task.shape[:2])
        return [round(share * side) for share in (1, 2 / 3, 1 / 2) if self.shrink_factor < 1]

    def with_folds(self, folds: int | None) -> Problem:
        """Returns the problem whose candidates are cross-validated, if a number of folds is given."""
        return replace(self, recipe=replace(self.recipe, folds=folds)) if folds else self

    @property
    def usual_task(self) -> Task:
        """Returns the task with its images shrunk by `shrink_factor`, for which networks are sized."""
        height, width, channels = self.task.shape
        height, width = (max(round(self.shrink_factor * side), 1) for side in (height, width))
        return self.task._replace(shape=(height, width, channels))

    @property
    def plans_augmentation(self) -> bool:
        return self.space_type.takes_choices and not {"flip", "shift"} <= self.choices.keys()

    @property
    def prediction_cost_matters(self) -> bool:
        """Whether the user limits or weighs a prediction's cost, which test-time flips would double."""
        return bool(self.limits.flops or self.limits.latency_s or self.pareto)

    @property
    def needs_speed(self) -> bool:
        """Whether a time budget leaves the planner any size or length to choose."""
        return self.space_type.sizable or not (self.recipe.search_epochs and self.recipe.epochs)


@dataclass(frozen=True)
class Allocation:
    """The budget, and the devices that spend it."""

    pools: tuple[int, ...]  # sizes of the sets of devices that can share a training, such as a node's cores
    time_s: float | None = None
    trials: int | None = None
    spent_s: float = 0.0
    slots: float = 1  # candidates that share a device, so that each has only that part of its speed
    on_gpus: bool = False

    @property
    def devices(self) -> int:
        return sum(self.pools)

    @property
    def left_s(self) -> float:
        return max((self.time_s or 0) - self.spent_s, 0)


class Speed(NamedTuple):
    """The time of one device's training step. On a GPU, the fixed part is most of a small network's."""

    fixed_s: float
    flop_s: float  # for each FLOP of one image's forward pass
    start_s: float = 0.0  # to compile a new network

    def step_s(self, flops: float) -> float:
        return self.fixed_s + self.flop_s * flops


@dataclass(frozen=True)
class Measurements:
    """What the probe found out."""

    speed: Speed | None = None
    error: float = 1.0  # of the probe's network, on validation images
    tolerated: frozenset[str] = frozenset()  # augmentations that keep the labels, as in "shift(2)"
    undecided: frozenset[str] = frozenset()  # any augmentation that is in no set is harmful
    unconfirmed: frozenset[str] = frozenset()  # they count as harmful until a candidate has judged them
