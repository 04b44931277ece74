"""Chooses the images of each training step: all alike, or mostly those that the network still gets wrong."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from hpcnas.architecture import Shape
from hpcnas.training.batches import INDEX, training_plans
from hpcnas.training.recipes import Recipe

_LEAST_CHANCE = 0.2
_CORRECTION = 0.3  # an image counts 1 / chance to this power; 1 would be unbiased, but noisier


class Sampler:
    """Draws the batches of a training, as shuffled epochs of all its images."""

    def __init__(self, train: np.ndarray, shape: Shape, recipe: Recipe, seed: int) -> None:
        self._train, self._shape, self._recipe, self._seed = train, shape, recipe, seed
        self.state: dict[str, np.ndarray] = {}  # all that a checkpoint needs

    def plans(self, first_step: int) -> Iterator[np.ndarray]:
        """Yields the batches' plans for ever."""
        return training_plans(self._train, self._shape, self._recipe, self._seed, first_step)

    def weights(self, plan: np.ndarray) -> np.ndarray:
        """Returns how much each image of a batch counts."""
        return np.ones(plan.shape[1], np.float32)

    def note(self, plan: np.ndarray, losses: np.ndarray) -> None:
        """Receives each image's loss in a step. Only a subclass uses them."""


class ImportanceSampler(Sampler):
    """Skips easy images: one whose error is below the mean joins an epoch with a chance in proportion to it.

    This follows Qin et al., "InfoBatch: Lossless Training Speed Up by Unbiased Dynamic Data Pruning" (2024).
    """

    def __init__(self, train: np.ndarray, shape: Shape, recipe: Recipe, seed: int, classes: int) -> None:
        super().__init__(train, shape, recipe, seed)
        target = np.full(classes, recipe.smoothing / classes) + (1 - recipe.smoothing) * np.eye(1, classes)[0]
        self._least_loss = -float(np.sum(target * np.log(target.clip(min=1e-30))))
        self.state = {
            "errors": np.ones(train.max() + 1, np.float32),
            "chances": np.ones(train.max() + 1, np.float32),
            "epoch_and_step": np.zeros(2, np.int64),
        }

    def plans(self, first_step: int) -> Iterator[np.ndarray]:
        """Yields the batches' plans for ever, from the epoch and step in `state` instead of `first_step`."""
        errors, chances, place = (self.state[name] for name in ("errors", "chances", "epoch_and_step"))
        while True:
            random = np.random.default_rng([self._seed, place[0]])
            kept = self._train[random.random(len(self._train)) < chances[self._train]]
            plans = training_plans(
                kept, self._shape, self._recipe, int(random.integers(2**31)), int(place[1])
            )
            for plan in islice(plans, math.ceil(len(kept) / self._recipe.batch) - place[1]):
                place[1] += 1
                yield plan
            place[:] = place[0] + 1, 0
            chances[:] = (errors / errors[self._train].mean()).clip(_LEAST_CHANCE, 1)

    def weights(self, plan: np.ndarray) -> np.ndarray:
        """Returns each image's weight in the loss, which makes up in part for the skipped images."""
        weights = self.state["chances"][plan[INDEX]] ** -_CORRECTION
        return weights / weights.mean()

    def note(self, plan: np.ndarray, losses: np.ndarray) -> None:
        """Records each image's error, which is the square root of its loss above the least possible loss.

        That is about the size of the image's gradient.
        """
        self.state["errors"][plan[INDEX]] = np.sqrt(np.maximum(losses - self._least_loss, 1e-6))
