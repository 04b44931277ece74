"""Runs a trained network over images, and scores its answers."""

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


def softmax(logits: np.ndarray) -> np.ndarray:
    """Turns logits into probabilities. JAX's compiles for each shape, and SciPy's is slow to import."""
    odds = np.exp(logits - logits.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)
