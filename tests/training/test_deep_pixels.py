"""Deep images must train as well as their clean 8-bit form."""

from dataclasses import replace

import numpy as np
import pytest

from hpcnas import data
from hpcnas.data.scaling import Scaling, scale
from hpcnas.training.backend import detect
from hpcnas.training.batches import Feed, training_plans
from hpcnas.training.job import CandidateJob
from hpcnas.training.recipes import RECIPES
from hpcnas.training.trainer import Trainer

RECIPE = replace(RECIPES["default"], batch=32)


def spoil(images):
    """Returns a dim signal on a bright background, with saturated pixels, NaN and a no-data value."""
    random, spoilt = np.random.default_rng(0), 30000 + 2 * images.astype(np.float32)
    for value in (65535, -9999, np.nan):
        spoilt[random.random(images.shape) < 0.003] = value
    return spoilt


@pytest.mark.parametrize("resident_bytes", [0, 2**30])
@pytest.mark.parametrize("fused", [False, True])
def test_deep_images_are_scaled_before_they_are_augmented(resident_bytes, fused):
    images = spoil(np.random.default_rng(0).integers(0, 256, (120, 9, 12, 3)))
    dataset = data.from_arrays(images, np.arange(120) % 2)
    constants, unchanged = dataset.scaling().constants(), Scaling((0,), (1,)).constants()
    recipe = replace(RECIPE, flip=0.5, shift=2, warp=0.2, cutout=3)
    plan = next(training_plans(dataset.train, dataset.shape, recipe, 0, 0))
    backend = replace(detect(), resident_bytes=resident_bytes, fused=fused)
    expected = Feed(scale(images, constants), backend).batch(plan, unchanged)
    np.testing.assert_allclose(Feed(dataset.images, backend).batch(plan, constants), expected, atol=1e-4)


def test_another_unit_an_offset_and_outliers_leave_the_accuracy_unchanged():
    sample = data.prepare("sample")
    images, labels = np.asarray(sample.images[:, ::2, ::2]), sample.labels

    def accuracy(images):
        dataset = data.from_arrays(images[::2], labels[::2], val=(images[1::2], labels[1::2]))
        return Trainer(dataset, detect()).run(CandidateJob("convbn(8,pool=2) flatten", RECIPE, 200)).fitness

    clean = accuracy(images)
    assert clean > 0.7
    assert accuracy(spoil(images)) == pytest.approx(clean, abs=0.015)
