"""The jobs that workers do on backbones. Rank 0 builds them, so they import JAX only when they run."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from safetensors.numpy import load_file, save

from hpcnas.architecture import Task, parse
from hpcnas.architecture.blocks.backbone import FOURIER, Pooled
from hpcnas.atomic import write_atomically
from hpcnas.pretrained import slices
from hpcnas.pretrained.space import parts_of
from hpcnas.training import kept_arrays
from hpcnas.training.failures import TrainingFailed
from hpcnas.training.job import Outcome, Purpose, SelfContainedJob, TrainingJob

if TYPE_CHECKING:
    from hpcnas.data import Dataset
    from hpcnas.pretrained.heads import Examples
    from hpcnas.training.trainer import Trainer

MOST_VALIDATED = 3000  # images, since the time of cross-validation rises with their cube

Report = Callable[[float], object]


@dataclass(frozen=True, kw_only=True)
class FeatureJob(SelfContainedJob):
    """Computes a frozen backbone's features. Its outcome counts each image as a step."""

    purpose = "features"
    weights: str
    images: np.ndarray
    save_to: str
    least: int  # images, after which it stops at the deadline or after `max_s`
    max_s: float = math.inf  # compiling apart

    def carry_out(self, trainer: Trainer, report: Report) -> Outcome:
        from hpcnas.pretrained.features import in_batches

        times, batches = [time.monotonic()], []
        deadline = times[0] + (math.inf if self.deadline_s is None else self.deadline_s)
        scaling = trainer.data.scaling(self.recipe.standardise).constants()
        compute = partial(in_batches, trainer, self.architecture, self.weights, self.images, scaling)
        for batch in compute():
            batches.append(batch)
            times.append(time.monotonic())
            done = min(len(batches) * len(batch), len(self.images))
            report(done / len(self.images))
            if done >= self.least and (times[-1] - times[1] > self.max_s or times[-1] > deadline):
                break
        if len(batches) == 1:  # the first batch may have compiled, so it does not tell the speed
            next(compute())
            times.append(time.monotonic())
        features = np.concatenate(batches)[:done]
        if not np.isfinite(features).all():
            raise TrainingFailed("diverged", "its features are not finite")
        slices.write(self.save_to, self.images[:done], features, _parts(self.architecture, trainer.task))
        first_s, *later_s = (end - start for start, end in pairwise(times))
        compile_s = max(first_s - median(later_s), 0)
        train_s, image_s = times[-1] - times[0] - compile_s, median(later_s) / len(batch)
        return Outcome("ok", steps=done, step_s=image_s, compile_s=compile_s, train_s=train_s)


@dataclass(frozen=True, kw_only=True)
class HeadJob(SelfContainedJob):
    """Scores an output layer on frozen features by cross-validation, and can save the whole network.

    Its outcome counts each image as a step.
    """

    purpose: ClassVar[Purpose] = "pretrained"
    weights: str  # the backbone's
    slices: tuple[str, ...]
    images: np.ndarray  # sorted
    save_to: str | None = None

    def carry_out(self, trainer: Trainer, report: Report) -> Outcome:
        from hpcnas.pretrained import heads
        from hpcnas.training.scoring import score
        from hpcnas.training.variables import Variables

        began, data = time.monotonic(), trainer.data
        sample = data.sample(self.images, MOST_VALIDATED)
        inputs = _HeadInputs(self, trainer, sample)
        found = heads.cross_validate(inputs.examples(sample), data.groups[sample], data.seen[sample])
        outcome = score(data, self.recipe.metric, sample[found.scored], found.logits)
        report(0.5)
        if self.save_to:
            kernel, bias = heads.fit(inputs.examples(self.images), found.penalty, found.gain)
            given = load_file(self.weights) | inputs.weights | {"output.kernel": kernel, "output.bias": bias}
            weights = Variables(parse(self.architecture), trainer.task).initial(self.seed, given)
            write_atomically(Path(self.save_to), save(weights))
            outcome = self._validate(data, lambda split: inputs.features(split) @ kernel + bias) or outcome
        seconds = time.monotonic() - began
        return replace(outcome, loss=found.loss, steps=len(self.images), epochs=1.0, train_s=seconds)

    def _validate(self, data: Dataset, logits_of: Callable[[np.ndarray], np.ndarray]) -> Outcome | None:
        """Returns a score of the saved network that replaces the cross-validated one, if there is one."""
        return None


@dataclass(frozen=True, kw_only=True)
class FinalHeadJob(HeadJob):
    """Stands for a full training: it saves the network, and scores it on the validation images.

    It leaves the test images' logits unscored, so that testing the winner needs no pass through the backbone.
    """

    purpose = "final"
    save_to: str

    def _validate(self, data: Dataset, logits_of: Callable[[np.ndarray], np.ndarray]) -> Outcome:
        from hpcnas.training.scoring import score

        val, test = logits_of(data.val), logits_of(data.test)
        if not np.isfinite(val).all():
            raise TrainingFailed("error", "some validation images have no features")
        kept_arrays.store(self.save_to, "val", val)
        if np.isfinite(test).all():
            kept_arrays.store(self.save_to, "frozen", test)
        return score(data, self.recipe.metric, data.val, val, data.leaked_val)


@dataclass(frozen=True, kw_only=True)
class TuningJob(TrainingJob):
    """Fine-tunes a network briefly, to compare it with other ways of fine-tuning."""

    purpose = "pretrained"


class _HeadInputs:
    """Reads what a head's output layer takes: the pooled features, or else Fourier features of those."""

    def __init__(self, job: HeadJob, trainer: Trainer, sample: np.ndarray) -> None:
        """The Fourier features are fitted to the images of `sample`."""
        from hpcnas.pretrained.heads import draw_fourier

        self._job, self._trainer, self._parts = job, trainer, _parts(job.architecture, trainer.task)
        self._widths = [part.width for part in self._parts]
        self._transform: Callable[[np.ndarray], np.ndarray] = np.asarray
        self.weights: dict[str, np.ndarray] = {}  # of the Fourier features, by saved name
        if units := parts_of(job.architecture)[1].fourier:
            fourier = draw_fourier(self.examples(sample), units, job.seed)
            self._transform, self._widths = fourier.apply, [units]
            self.weights = {f"1.{FOURIER}.{name}": own for name, own in fourier._asdict().items()}

    def features(self, indices: np.ndarray) -> np.ndarray:
        return self._transform(slices.read(self._job.slices, indices, self._parts))

    def examples(self, indices: np.ndarray) -> Examples:
        from hpcnas.pretrained.heads import Examples

        labels, classes = self._trainer.data.labels[indices], self._trainer.task.classes
        is_plain = self._job.recipe.metric == "accuracy"
        weights = np.ones(len(labels)) if is_plain else 1 / np.bincount(labels)[labels]
        return Examples(self.features(indices), labels, weights / weights.mean(), classes, self._widths)


def _parts(architecture: str, task: Task) -> list[Pooled]:
    size, block = parts_of(architecture)
    return block.pooled((*size, task.shape[-1]))
