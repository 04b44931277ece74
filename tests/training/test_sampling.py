from dataclasses import replace
from itertools import islice

import numpy as np

from hpcnas.training.batches import INDEX
from hpcnas.training.recipes import RECIPES
from hpcnas.training.sampling import ImportanceSampler

TRAIN, RECIPE = np.arange(100, 1100), replace(RECIPES["default"], batch=50, shift=2)


def run(sampler, steps):
    """Every tenth image stays hard, and the others are learnt at once."""
    plans = []
    for plan in islice(sampler.plans(0), steps):
        sampler.note(plan, np.where(plan[INDEX] % 10, 0.501, 3))
        plans.append(plan)
    return np.hstack(plans)


def test_learnt_images_are_drawn_less_often_but_none_is_dropped_and_each_counts_more():
    sampler = ImportanceSampler(TRAIN, (8, 8, 1), RECIPE, 0, 10)
    drawn = run(sampler, 600)[INDEX]
    assert sorted(drawn[:1000]) == list(TRAIN) == sorted(set(drawn[1000:]))
    counts = np.bincount(drawn[1000:])[TRAIN]
    assert 4.5 < counts[::10].mean() / counts[1::10].mean() < 5.5
    hard, easy = sampler.weights(np.array([[100, 101]]))
    assert 1.5 * hard < easy < 5 * hard


def test_a_copy_of_the_state_gives_the_same_batches():
    first, second = (ImportanceSampler(TRAIN, (8, 8, 1), RECIPE, 0, 10) for _ in range(2))
    run(first, 33)
    second.state = {name: array.copy() for name, array in first.state.items()}
    assert np.array_equal(run(first, 40), run(second, 40))
