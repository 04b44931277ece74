"""What a trainer is asked to do, and what it answers. Both travel between processes."""

from dataclasses import dataclass, field, replace
from typing import Literal

from hpcnas.training.recipes import Recipe

Status = Literal[
    "ok", "diverged", "out_of_memory", "error", "crashed", "hung", "out_of_time", "storage_failed"
]


@dataclass(frozen=True)
class Job:
    architecture: str
    recipe: Recipe
    steps: int = 0  # in each fold; 0 trains nothing, and scores the saved weights on the test images
    seed: int = 0
    limit_s: float | None = None  # the job gives up as soon as it cannot finish within this
    hurry_s: float | None = None  # the schedule speeds up to end within this, with time to score all images
    most_s: float | None = None  # the schedule speeds up to take at most this, over all its attempts
    weights: str | None = None  # the file for a full training's weights; a checkpoint lies beside it
    keep: str | None = None  # the file for a candidate's weights, if its training may be continued
    start: str | None = None  # weights to continue from, with a new schedule of `steps` steps
    steps_before: int = 0  # that they have had
    lent: tuple[tuple[int, ...], ...] = ()  # the cores of each idle CPU worker that it may use
    augmentations: tuple[str, ...] = ()  # to try on the trained network, as in "flip(1)"

    @property
    def is_test(self) -> bool:
        return not self.steps

    @property
    def is_full(self) -> bool:
        return bool(self.steps and self.weights)

    def later(self, seconds: float) -> "Job":
        """The job with the same deadlines, for a start that is this much later."""
        limit_s, hurry_s = (None if each is None else each - seconds for each in (self.limit_s, self.hurry_s))
        return replace(self, limit_s=limit_s, hurry_s=hurry_s)


@dataclass(frozen=True)
class Outcome:
    status: Status
    fitness: float | None = None  # the accuracy; on imbalanced data, the mean of the classes' accuracies
    accuracy: float | None = None
    loss: float | None = None  # on the last training batches
    steps: int = 0
    epochs: float = 0.0
    compile_s: float = 0.0
    train_s: float = 0.0
    validate_s: float = 0.0
    step_s: float | None = None  # the median of the last steps, which a slow start or a stall does not move
    message: str = ""
    tolerated: list[str] = field(default_factory=list)  # those of the job's augmentations that do no harm
    curve: list[list[float | None]] = field(default_factory=list)  # epoch, training loss, validation accuracy
    confusion: list[list[int]] = field(default_factory=list)  # label, prediction, count; test jobs only
