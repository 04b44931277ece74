"""Follows a training's losses, which a device may still be computing."""

from collections import deque
from statistics import fmean
from typing import Any

import numpy as np

from hpcnas.training.failures import TrainingFailed
from hpcnas.training.learners import Step
from hpcnas.training.sampling import Sampler

_STEPS_FOR_MEAN = 32


class Losses:
    """Passes each image's loss to the sampler, and ends a training whose loss is not finite."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler, self._steps = sampler, 0
        self._pending: deque[tuple[list[Step], Any]] = deque()
        self._means: deque[float] = deque(maxlen=_STEPS_FOR_MEAN)

    def add(self, steps: list[Step], losses: Any) -> None:
        """Takes the losses [steps, batch] of one call. Further rows are padding."""
        self._pending.append((steps, losses))

    def wait(self, keep: int = 0) -> None:
        """Waits for all but the last `keep` calls, so that the training's clock counts finished steps."""
        while len(self._pending) > keep:
            steps, rows = self._pending.popleft()
            for step, losses in zip(steps, np.asarray(rows), strict=False):
                self._steps += 1
                if not np.isfinite(losses).all():
                    raise TrainingFailed("diverged", f"the loss was not finite by step {self._steps}")
                self._means.append(float(np.mean(step.sample_weights * losses)))
                self._sampler.note(step.plan, losses)

    def mean(self) -> float:
        """Returns the mean loss of the last steps."""
        self.wait()
        return fmean(self._means)
