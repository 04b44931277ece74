"""What a trainer is asked to do, and what it answers. Both travel between processes."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Literal, Self

from hpcnas.training.recipes import Recipe

GPUS_TOGETHER = "HPCNAS_GPUS_TOGETHER"  # in a trainer's environment: how many GPUs train together

Purpose = Literal["probe", "search", "final", "test", "features", "pretrained"]
Status = Literal[
    "ok", "diverged", "out_of_memory", "error", "crashed", "hung", "out_of_time", "storage_failed"
]


@dataclass(frozen=True)
class Job:
    """What all kinds of job share."""

    purpose: ClassVar[Purpose]
    architecture: str
    recipe: Recipe
    _: KW_ONLY
    seed: int = 0
    pretrained: str = ""  # the name of the backbone that its network starts from, if any
    deadline_s: float | None = None  # seconds from now; each kind of job says what it does about that
    lent: tuple[tuple[int, ...], ...] = ()  # the cores of each idle CPU worker that it may use
    lent_gpus: tuple[str, ...] = ()  # each idle GPU that it may use, as an entry of CUDA_VISIBLE_DEVICES
    memory_share: float = 1.0  # of its GPU's memory, or of its node's
    batch_halvings: int = 0  # one for each time that it has run out of memory

    def later(self, seconds: float) -> Self:
        """Returns the job with the same deadline, for a start that is this much later."""
        return self if self.deadline_s is None else replace(self, deadline_s=self.deadline_s - seconds)


@dataclass(frozen=True)
class TrainingJob(Job):
    """Trains a network, and scores it on validation images."""

    steps: int  # in each fold, of the recipe's batch
    _: KW_ONLY
    max_train_s: float | None = None  # the schedule speeds up to take at most this, over all attempts
    start_from: str | None = None  # a file of weights
    steps_before: int = 0  # the steps that those weights have already had in this run
    save_to: str | None = None


@dataclass(frozen=True, kw_only=True)
class ProbeJob(TrainingJob):
    """Times a training, and tests which augmentations the trained network tolerates.

    With no steps, it tests them on the weights that it starts from.
    """

    purpose = "probe"
    augmentations: tuple[str, ...] = ()  # as in "flip(1)"
    thorough: bool = False  # whether it judges them on more images, which a first probe has no time for


@dataclass(frozen=True, kw_only=True)
class CandidateJob(TrainingJob):
    """Trains a candidate of the search, and gives up as soon as it cannot finish by the deadline."""

    purpose = "search"
    most_step_s: float | None = None  # if a step takes longer than this, the steps are cut in proportion
    least_steps: int = 1  # it takes this many steps, however slow they are
    save_above: float = -1.0  # its weights are saved only if its fitness is higher than this


@dataclass(frozen=True, kw_only=True)
class FullJob(TrainingJob):
    """Trains a network fully, with checkpoints. Its schedule speeds up to meet the deadline."""

    purpose = "final"


@dataclass(frozen=True)
class ScoringJob(Job):
    """Scores saved weights on the test images."""

    purpose = "test"
    weights: str
    keep_beside: str | None = None  # the file of weights beside which it leaves its logits
    temperature: float = 1.0  # that calibrates them, on which the AUC of several classes depends


@dataclass(frozen=True)
class SelfContainedJob(Job):
    """Runs its own `carry_out` method, and uses only the trainer's data and device."""

    def carry_out(self, trainer: Any, report: Callable[[float], object]) -> Outcome:
        raise NotImplementedError


@dataclass(frozen=True)
class Outcome:
    status: Status
    fitness: float | None = None  # the recipe's metric
    accuracy: float | None = None
    loss: float | None = None  # on the last training batches
    steps: int = 0  # of the recipe's batch, as is `step_s`
    epochs: float = 0.0
    compile_s: float = 0.0
    train_s: float = 0.0
    validate_s: float = 0.0
    step_s: float | None = None  # the median of the last steps, which a slow start or a stall does not move
    message: str = ""
    batch: int | None = None  # below the recipe's if memory was short
    # Of a probe: the augmentations that keep the labels, and those about which it cannot tell.
    tolerated: tuple[str, ...] = ()
    undecided: tuple[str, ...] = ()
    # Of a full training: the epoch, training loss and validation accuracy at some points.
    curve: tuple[tuple[float, float, float | None], ...] = ()
    averaged: bool = False  # whether a full training's weights are their average over its last part
    # Of a test: the true class, predicted class and count of each cell of the confusion matrix.
    confusion: tuple[tuple[int, int, int], ...] = ()
    # Of a full training or a test: the number of leaked images, if any, and the scores without them.
    leaked: int | None = None
    fitness_without_leaks: float | None = None
    accuracy_without_leaks: float | None = None
