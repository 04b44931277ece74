"""Runs a trained network over images."""

from collections.abc import Callable

import jax
import numpy as np

from hpcnas.training.batches import FLIP, Feed, ordered_plans
from hpcnas.training.learner import CompiledNetwork
from hpcnas.training.recipes import Recipe
from hpcnas.training.variables import Arrays


def logits(
    network: CompiledNetwork,
    weights: Arrays,
    feed: Feed,
    indices: np.ndarray,
    scaling: np.ndarray,
    augmented_by: Recipe | None = None,
    after_batch: Callable[[], object] = lambda: None,
    flipped: bool = False,
) -> np.ndarray:
    """Returns [images, classes] for the images with these indices, augmented if a recipe is given."""
    weights, batches = jax.device_put(weights), []
    for plan in ordered_plans(indices, feed.shape, network.batch, augmented_by):
        plan[FLIP] ^= flipped
        batches.append(network.infer(weights, feed.batch(plan, scaling)))
        after_batch()
    return np.concatenate(jax.device_get(batches), dtype=np.float32)[: len(indices)]
