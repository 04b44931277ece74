"""What every contender is given: the networks, the images and the optimiser's arithmetic."""

import math
from collections.abc import Iterator
from dataclasses import replace
from random import Random

import numpy as np

from hpcnas.architecture import Architecture, Task, parse
from hpcnas.data import Dataset
from hpcnas.data.scaling import scale
from hpcnas.spaces import SPACES
from hpcnas.training.recipes import MUON_RMS, Recipe

DRAWN_STREAMS = ("random", "lineage")
_BLOCKS = (
    *("convbn(64)", "convbn(64,dilation=2)", "convbn(64,groups=4)", "convbn(64,act=gelu)", "conv1d(64)"),
    *("res", "depthwise", "mbconv", "se", "attention", "mixer", "layernorm"),
    "branches([convbn(32,k=1)],[convbn(32)])",
)
FIXED_STREAMS = {
    # Each kind of block, twice, on the 8x8 or 7x7 maps of one small network.
    "blocks": [f"convbn(16,pool=2) convbn(64,pool=2) {block} {block} regionmax" for block in _BLOCKS],
    # The network of the suite's no-search peer.
    "resnet9": ["convbn(32,pool=2) convbn(64,pool=2) res convbn(128,pool=2) res regionmax"],
}


def networks(space_name: str, stream: str, task: Task, seed: int, count: int) -> list[Architecture]:
    """Random networks, or a lineage in which each is a mutant of one of the last three."""
    if stream in FIXED_STREAMS:
        return [*map(parse, FIXED_STREAMS[stream])]
    space, random = SPACES[space_name](task), Random(f"{seed}/{space_name}/{stream}")
    found: list[Architecture] = []
    while len(found) < count:
        mutant = stream == "lineage" and found
        drawn = space.canonical(
            space.mutate(random.choice(found[-3:]), random) if mutant else space.sample(random)
        )
        # The peers' loops do not augment, and every contender must do the same work.
        drawn = replace(drawn, learning=replace(drawn.learning, flip=None, shift=None))
        if drawn not in found and space.admits(drawn):
            found.append(drawn)
    return found


class Images:
    """Scaled once to float32, outside the clock, so that a peer's step only has to slice them."""

    def __init__(self, data: Dataset, recipe: Recipe, steps: int) -> None:
        scaling = data.scaling(recipe.standardise).constants()
        train = np.resize(np.random.default_rng(0).permutation(data.train), steps * recipe.batch)
        self.task = Task.of(data)
        self.x, self.y = scale(data.images[train], scaling), data.labels[train]
        self.val_x, self.val_y = scale(data.images[data.val], scaling), data.labels[data.val]


def slices(length: int, batch: int) -> Iterator[slice]:
    return (slice(start, start + batch) for start in range(0, length, batch))


def rates(recipe: Recipe, steps: int) -> list[float]:
    return [recipe.learning_rate(step / steps, steps) for step in range(steps)]


def muon_direction(matrix):
    """The usual five Newton-Schulz steps, for a JAX or a PyTorch matrix."""
    tall = matrix.shape[0] > matrix.shape[1]
    x = matrix.T if tall else matrix
    x = x / ((x * x).sum() ** 0.5 + 1e-10)
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (-4.7750 * gram + 2.0315 * (gram @ gram)) @ x
    return (x.T if tall else x) * (MUON_RMS * math.sqrt(max(matrix.shape)))
