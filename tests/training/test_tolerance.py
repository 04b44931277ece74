from dataclasses import replace

import numpy as np
import pytest

from hpcnas import data
from hpcnas.training.backend import detect
from hpcnas.training.job import ProbeJob
from hpcnas.training.recipes import RECIPES
from hpcnas.training.tolerance import judge
from hpcnas.training.trainer import Trainer


@pytest.mark.parametrize(
    ("mirror_images", "expected"), [(False, ("flip(1)", "shift(1)")), (True, ("shift(1)",))]
)
def test_mirroring_is_tolerated_unless_it_turns_one_class_into_another(mirror_images, expected):
    """The classes have a patch on the left or the right, or else a pair at the top or the bottom."""
    random, labels = np.random.default_rng(0), np.arange(600) % 2
    images = random.integers(0, 60, (600, 16, 16), np.uint8)
    images[labels == 0, 2:7, 2:7] = 255
    images[labels == 1, *((slice(2, 7), slice(9, 14)) if mirror_images else (slice(9, 14), slice(2, 7)))] = (
        255
    )
    if not mirror_images:
        images = np.maximum(images, images[:, :, ::-1])
    job = ProbeJob(
        "convbn(8,pool=2) convbn(8,pool=2)", RECIPES["default"], 40, augmentations=("flip(1)", "shift(1)")
    )
    assert Trainer(data.from_arrays(images, labels), detect()).run(job).tolerated == expected


def test_two_mirrored_classes_among_many_rule_it_out():
    labels = np.arange(2000) % 20
    noise = np.random.default_rng(0).normal(size=(2000, 20))
    plain, swapped = (
        5 * np.eye(20)[answers] + noise for answers in (labels, np.where(labels < 2, 1 - labels, labels))
    )
    assert (judge(labels, plain, plain), judge(labels, plain, swapped)) == ("tolerated", "harmful")


def test_a_network_that_has_learnt_nothing_vouches_for_nothing():
    guesses = np.random.default_rng(0).normal(size=(2000, 10))
    assert judge(np.arange(2000) % 10, guesses, guesses) == "undecided"


@pytest.mark.parametrize(("gap", "expected"), [(0, "undecided"), (0.3, "undecided"), (5, "harmful")])
def test_two_mirrored_classes_that_are_hardly_told_apart_are_never_vouched_for(gap, expected):
    """Classes 2 and 3 are easy. The network sees that an image is a 0 or a 1, but which only by `gap`."""
    labels = np.arange(1000) % 4
    noise = np.random.default_rng(0).normal(size=(1000, 4))
    means = 6 * np.eye(4)
    means[:2, :2] = 6 + gap * np.eye(2)
    assert judge(labels, means[labels] + noise, means[[1, 0, 2, 3]][labels] + noise) == expected


@pytest.mark.parametrize(("alike_pairs", "expected"), [(1, "tolerated"), (10, "undecided")])
def test_among_many_classes_only_a_few_images_may_lie_in_pairs_that_are_alike(alike_pairs, expected):
    labels, means = np.arange(2000) % 100, 8 * np.eye(100)
    means[: 2 * alike_pairs, : 2 * alike_pairs] = np.kron(np.eye(alike_pairs), np.full((2, 2), 8))
    logits = means[labels] + np.random.default_rng(0).normal(size=(2000, 100))
    assert judge(labels, logits, logits) == expected


def test_a_flip_that_swaps_two_rare_classes_is_not_tolerated():
    random, labels = np.random.default_rng(0), np.repeat([0, 1, 2, 3], [600, 600, 12, 12])
    images = random.integers(0, 60, (len(labels), 12, 12), np.uint8)
    patches = np.s_[:3], np.s_[9:], np.s_[4:8, :4], np.s_[4:8, 8:]
    for label, patch in enumerate(patches):
        images[labels == label, *np.index_exp[patch]] = 255
    recipe = replace(RECIPES["default"], metric="balanced-accuracy")
    job = ProbeJob("convbn(8,pool=2) convbn(8,pool=2)", recipe, 40, augmentations=("flip(1)",))
    trainer = Trainer(data.from_arrays(images, labels), detect())
    for outcome in map(trainer.run, (job, replace(job, thorough=True))):
        assert (outcome.status, outcome.tolerated) == ("ok", ())
