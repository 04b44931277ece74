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
from safetensors import safe_open
from safetensors.numpy import load_file, save

from hpcnas.architecture import Task, parse
from hpcnas.architecture.blocks.backbone import Backbone, Pooled
from hpcnas.atomic import write_atomically
from hpcnas.pretrained import slices
from hpcnas.training import kept_arrays
from hpcnas.training.failures import TrainingFailed
from hpcnas.training.job import Outcome, Purpose, SelfContainedJob, TrainingJob

if TYPE_CHECKING:
    from hpcnas.pretrained.heads import Examples
    from hpcnas.training.loop import Trainer

_MOST_VALIDATED = 3000  # images, since the time of cross-validation rises with their cube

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
        began = time.monotonic()
        outcome = self._fit(trainer, report)
        return replace(outcome, steps=len(self.images), epochs=1.0, train_s=time.monotonic() - began)

    def _fit(self, trainer: Trainer, report: Report) -> Outcome:
        from hpcnas.pretrained import heads
        from hpcnas.training.scoring import score
        from hpcnas.training.variables import Variables

        data = trainer.data
        sample = data.sample(self.images, _MOST_VALIDATED)
        found = heads.cross_validate(self._examples(trainer, sample), data.groups[sample], data.seen[sample])
        report(0.5)
        if self.save_to:
            kernel, bias = heads.fit(self._examples(trainer, self.images), found.penalty, found.gain)
            given = load_file(self.weights) | {"output.kernel": kernel, "output.bias": bias}
            weights = Variables(parse(self.architecture), trainer.task).initial(self.seed, given)
            write_atomically(Path(self.save_to), save(weights))
        return replace(score(data, self.recipe.metric, sample[found.scored], found.logits), loss=found.loss)

    def _examples(self, trainer: Trainer, indices: np.ndarray) -> Examples:
        from hpcnas.pretrained.heads import Examples

        parts, labels = _parts(self.architecture, trainer.task), trainer.data.labels[indices]
        weights = (
            np.ones(len(labels)) if self.recipe.metric == "accuracy" else 1 / np.bincount(labels)[labels]
        )
        features, widths = slices.read(self.slices, indices, parts), [part.width for part in parts]
        return Examples(features, labels, weights / weights.mean(), trainer.task.classes, widths)


@dataclass(frozen=True, kw_only=True)
class FinalHeadJob(HeadJob):
    """Stands for a full training: it saves the network, and scores it on the validation images.

    It leaves the test images' logits unscored, so that testing the winner needs no pass through the backbone.
    """

    purpose = "final"
    save_to: str

    def _fit(self, trainer: Trainer, report: Report) -> Outcome:
        from hpcnas.training.scoring import score

        data, parts = trainer.data, _parts(self.architecture, trainer.task)
        loss = super()._fit(trainer, report).loss
        with safe_open(self.save_to, "numpy") as file:
            kernel, bias = file.get_tensor("output.kernel"), file.get_tensor("output.bias")
        val, test = (
            slices.read(self.slices, split, parts) @ kernel + bias for split in (data.val, data.test)
        )
        if not np.isfinite(val).all():
            raise TrainingFailed("error", "some validation images have no features")
        kept_arrays.store(self.save_to, "val", val)
        if np.isfinite(test).all():
            kept_arrays.store(self.save_to, "frozen", test)
        return replace(score(data, self.recipe.metric, data.val, val, data.leaked_val), loss=loss)


@dataclass(frozen=True, kw_only=True)
class TuningJob(TrainingJob):
    """Fine-tunes a network briefly, to compare it with other ways of fine-tuning."""

    purpose = "pretrained"


def _parts(architecture: str, task: Task) -> list[Pooled]:
    *_, (block, shape, _), _ = parse(architecture).place(task)
    assert isinstance(block, Backbone)
    return block.pooled(shape)
