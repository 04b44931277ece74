from dataclasses import replace
from itertools import islice

import numpy as np
from scipy.ndimage import affine_transform

from hpcnas.data.scaling import Scaling
from hpcnas.training.backend import detect
from hpcnas.training.batches import INDEX, Feed, mixed, training_plans
from hpcnas.training.recipes import RECIPES

RECIPE = replace(RECIPES["default"], batch=32)


def test_every_epoch_has_each_image_once_and_can_be_entered_anywhere():
    recipe, indices = replace(RECIPE, batch=8, flip=0.5, shift=2, warp=0.1, cutout=3), np.arange(100, 120)
    plans = list(islice(training_plans(indices, (8, 8, 1), recipe, 3, 0), 10))
    assert (np.sort(np.hstack(plans)[INDEX].reshape(4, 20)) == indices).all()
    np.testing.assert_array_equal(
        list(islice(training_plans(indices, (8, 8, 1), recipe, 3, 6), 4)), plans[6:]
    )


def test_a_batch_is_mirrored_shifted_and_scaled():
    images = np.arange(24, dtype=np.uint8).reshape(2, 3, 4, 1)
    plan = np.array([[1, 0], [1, 0], [0, 1], [0, -1], *[[0, 0]] * 3], np.int32)
    batch = Feed(images, replace(detect(), layout="NHWC", dtype="float32")).batch(
        plan, Scaling([2], [2]).constants()
    )
    shifted = [[4, 4, 5, 6], [8, 8, 9, 10], [8, 8, 9, 10]]
    np.testing.assert_allclose(batch[..., 0] * 2 + 2, [images[1, :, ::-1, 0], shifted])


def test_a_warp_is_affine_about_the_centre_and_a_cutout_blanks_a_square():
    images = np.random.default_rng(0).integers(1, 256, (1, 9, 12, 3), np.uint8)
    feed, scaling = (
        Feed(images, replace(detect(), layout="NHWC", dtype="float32")),
        Scaling([0], [1]).constants(),
    )
    plan = np.array([0, 0, 0, 0, -1, 4, 3, 1000, -2000, 1500, -500], np.int32)[:, None]
    matrix, centre = np.array([[1.1, -0.2, 0], [0.15, 0.95, 0], [0, 0, 1]]), np.array([4, 5.5, 0])
    expected = affine_transform(
        np.float32(images[0]), matrix, centre - matrix @ centre, order=1, mode="nearest"
    )
    expected[:2, 4:7] = 0
    np.testing.assert_allclose(feed.batch(plan, scaling)[0], expected, atol=0.01)


def test_mixup_blends_images_and_labels_alike_and_a_vertical_flip_turns_them_over():
    images = np.arange(32, dtype=np.uint8)[:, None, None, None] * np.uint8([[[1]], [[0]]])
    feed = Feed(images, replace(detect(), layout="NHWC", dtype="float32"))
    plan = next(training_plans(np.arange(32), (2, 1, 1), replace(RECIPE, mixup=1.0, vflip=1.0), 0, 0))
    batch = np.array(feed.batch(plan, Scaling([0], [1]).constants()))[:, :, 0, 0]
    labels = np.array(mixed(np.eye(32, dtype=np.float32)[plan[INDEX]], plan))
    np.testing.assert_allclose(batch, np.outer(labels @ np.arange(32), [0, 1]), atol=1e-4)
    assert (labels.argmax(1) == plan[INDEX]).all() and 0.6 < labels.max(1).mean() < 0.9
