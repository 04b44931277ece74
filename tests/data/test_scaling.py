"""Seeded property tests: what does not change an image's meaning must not change the network's input."""

import json
from functools import cache

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter

from hpcnas.data import DataOptions, from_arrays
from hpcnas.data.scaling import scale, split_float64
from hpcnas.errors import InputError
from hpcnas.runs.model_card import ModelCard

COUNT = 120
LABELS = np.arange(COUNT) % 3


def scenes(kind, seed=0, channels=1):
    """Makes images from about 0 to 255, whose histograms are hard in different ways."""
    random = np.random.default_rng(seed)
    noise = random.normal(size=(COUNT, 20, 20, channels))
    smooth = gaussian_filter(noise, (0, 2, 2, 0))
    smooth /= smooth.std()
    return {
        "noise": 128 + 25 * noise,
        "smooth": 128 + 25 * smooth,
        "sparse": np.rint(200 * (smooth - 1).clip(0, 1.275)),
        "binary": 255.0 * (smooth > 0.5),
        "specks": np.where(noise > 2.5, 60 * noise, 0),
    }[kind]


KINDS = ("noise", "smooth", "sparse", "binary", "specks")


def inputs(images, **options):
    data = from_arrays(images, LABELS, options=DataOptions(**options))
    return scale(np.asarray(data.images), data.scaling().constants())


@cache
def clean_inputs(kind, offset=0, size=None):
    return inputs(scenes(kind) + offset, image_size=size)


def assert_same_contrast(found, clean, tolerance=0.15):
    slope, offset = np.polyfit(clean.ravel(), found.ravel(), 1)
    assert (slope, offset) == pytest.approx((1, 0), abs=tolerance)
    assert np.corrcoef(clean.ravel(), found.ravel())[0, 1] > 0.98


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(3))
def test_a_channel_may_have_any_unit_and_offset(kind, seed):
    images, random = scenes(kind, seed, 3), np.random.default_rng(seed)
    factors = 10 ** random.uniform(-20, 20, 3)
    changed = (images + random.choice([-1e3, 0.5, 3e4, 1e11], 3)) * factors
    assert_allclose(inputs(changed), inputs(images + 0.5), atol=0.02)


@pytest.mark.parametrize("kind", KINDS[:4])
def test_deep_data_is_scaled_like_its_8_bit_form(kind):
    images = scenes(kind).clip(0, 255).astype(np.uint8)
    assert_allclose(inputs(images.astype(np.uint16) + 30000), inputs(images), atol=0.02)


@pytest.mark.parametrize("kind", KINDS[:4])
@pytest.mark.parametrize("share", [1e-4, 3e-3, 0.03])
@pytest.mark.parametrize("outlier", [-9999, 65535, -3.4e38, np.inf, np.nan, "any"])
def test_outliers_leave_the_other_pixels_as_they_were(kind, share, outlier):
    images, random = scenes(kind), np.random.default_rng(1)
    planted = random.random(images.shape) < share
    outliers = random.choice([-1, 1], images.shape) * 10 ** random.uniform(4, 9, images.shape)
    found = inputs(np.where(planted, outliers if outlier == "any" else outlier, images))
    assert_same_contrast(found[~planted], clean_inputs(kind)[~planted])
    assert np.abs(found).max() < 30


@pytest.mark.parametrize("kind", KINDS[:4])
@pytest.mark.parametrize("filler", [-9999, 0, 65535, -3.4e38])
@pytest.mark.parametrize("size", [None, (14, 14)])
def test_a_wide_border_of_untagged_no_data_costs_no_contrast(kind, filler, size):
    images = scenes(kind) + 20000
    bordered = images.copy()
    bordered[::2, :7], bordered[1::2, :, :11] = filler, filler
    found, clean = inputs(bordered, image_size=size), clean_inputs(kind, 20000, size)
    inside = np.s_[:, 9:, 9:] if size else np.s_[:, 11:, 11:]
    assert_same_contrast(found[inside], clean[inside], 0.25)
    assert found.std() < 3.5


def test_a_few_images_in_other_units_do_not_set_the_scale():
    images = scenes("smooth")
    changed = images.copy()
    changed[::30] *= 1e5
    assert_same_contrast(inputs(changed)[1::2], inputs(images)[1::2])


def test_dim_8_bit_images_survive_saturated_pixels():
    images = np.rint(scenes("smooth") / 25).astype(np.uint8)
    planted = np.random.default_rng(0).random(images.shape) < 0.005
    assert_same_contrast(inputs(np.where(planted, 255, images))[~planted], inputs(images)[~planted])


def test_rare_bright_stars_stay_bright_and_in_order():
    images = 1000 + scenes("noise")
    images[:6, 5, 5, 0] = [2000, 4000, 8000, 16000, 32000, 60000]
    found = inputs(images)
    assert (np.diff([found[6:].max(), *found[:6, 5, 5, 0]]) > 0.5).all()
    assert found.max() < 15 and found[6:].std() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("defect", [0, 59000, 62800, 65535, np.nan])
def test_lone_defects_in_every_image_are_filled_in(defect):
    images = 60000 + np.rint(8 * scenes("smooth"))
    planted = np.random.default_rng(0).random(images.shape) < 0.004
    assert_allclose(inputs(np.where(planted, defect, images)), inputs(images), atol=1)


SPECKS = {
    "presence": lambda label, y, x: [(y, x)][:label],
    "number": lambda label, y, x: [(y, x), (y + 3, x), (y, x + 3)][: label + 1],
    "place": lambda label, y, x: [(y // 3 + 6 * label, x)],
    "direction": lambda label, y, x: [(y, x), [(y + 3, x), (y, x + 3), (y + 3, x + 3)][label]],
    "size": lambda label, y, x: [(y + down, x + across) for down, across in np.ndindex(label + 1, label + 1)],
    "nothing, but they are objects": lambda _, y, x: [(y, x), (y + 1, x), (y, x + 1)],
}


@pytest.mark.parametrize("meaning", SPECKS)
def test_bright_specks_that_may_tell_the_class_are_kept(meaning):
    images, random = 1000 + scenes("noise"), np.random.default_rng(0)
    for image, label in zip(images, LABELS, strict=True):
        for place in SPECKS[meaning](label, *random.integers(16, size=2)):
            image[place] = 65535
    found = inputs(images)
    assert found[images == 65535].min() > found[images < 65535].max() + 1


def test_bright_objects_on_a_quiet_background_keep_their_texture():
    objects = scenes("sparse")
    found = inputs(100 + 20 * objects + np.random.default_rng(0).normal(0, 3, objects.shape))
    assert found[objects == 0].std() < 0.25 and found[objects > 50].std() > 0.4


def test_constant_and_empty_channels_become_zero():
    images = scenes("smooth", channels=3) * [1, 0, np.nan] + 1e-9
    assert not inputs(images)[..., 1:].any()


@pytest.mark.parametrize("unit", [1e-42, 1e-60])
def test_values_too_small_for_float32_are_refused(unit):
    with pytest.raises(InputError, match="vary by only"):
        inputs(scenes("smooth") * unit)


def test_only_the_training_images_set_the_scale():
    train, test = scenes("smooth"), scenes("smooth", 1)
    first, second = (from_arrays(train, LABELS, test=(test * factor, LABELS)) for factor in (1, 2))
    assert (first.scaling(), first.preprocessing) == (second.scaling(), second.preprocessing)


def test_unstandardised_deep_images_run_from_zero_to_one():
    data = from_arrays(5000 + 3 * scenes("sparse"), LABELS)
    found = scale(np.asarray(data.images), data.scaling(standardise=False).constants())
    assert (found.min(), found.max()) == pytest.approx((0, 1), abs=0.15)


@pytest.mark.parametrize("offset", [0.5, 1e12])
def test_jax_and_numpy_agree_and_the_card_keeps_the_scale(offset):
    images = scenes("smooth", channels=2) + offset
    images[:, 9, 9, 1] += 1e5
    images[0, 0, :4, 0] = [np.nan, -1e30, 1e30, offset + 1e4]
    data = from_arrays(images, LABELS)
    card = ModelCard("gap", ["a"], data.preprocessing, data.scaling())
    assert ModelCard.from_json(json.loads(json.dumps(card.to_json(), allow_nan=False))) == card
    pixels, constants = np.asarray(data.images), card.scaling.constants()
    assert_allclose(jax.jit(scale)(split_float64(pixels), constants), scale(pixels, constants), atol=1e-4)


@pytest.mark.parametrize("top", [16, 255, 4000])
def test_equal_values_give_equal_inputs_in_any_type_and_batch(top):
    images = np.rint(scenes("sparse") * top / 255).astype(np.int64)
    data = from_arrays(images, LABELS, options=DataOptions(image_size=(12, 12)))
    for dtype in (np.min_scalar_type(top), ">i2", np.uint32, np.float32, np.float64):
        assert_array_equal(data.preprocessing.convert_arrays(images.astype(dtype)), data.images)
        assert_array_equal(data.preprocessing.convert_arrays(images[7].astype(dtype)), data.images[7:8])


def test_dark_floats_among_bright_ones_stay_dark():
    images = scenes("smooth")
    images[::2] /= 255
    data = from_arrays(images, LABELS)
    assert_allclose(data.images, images, rtol=1e-6)
    assert_array_equal(data.preprocessing.convert_arrays(images[0]), data.images[:1])


SCALES = {
    "8 bits": lambda x: np.rint(x.clip(0, 255)),
    "0 to 1": lambda x: x.clip(0, 255) / 255,
    "12 bits": lambda x: np.rint(x.clip(0, 255) * 16),
    "16 bits": lambda x: np.rint(x.clip(0, 255) * 257),
}


@pytest.mark.parametrize("kind", ["smooth", "sparse"])
@pytest.mark.parametrize("trained", SCALES)
def test_input_on_another_scale_is_refused_image_by_image(kind, trained):
    images = scenes(kind)
    own = SCALES[trained](images)
    preprocessing = from_arrays(own, LABELS).preprocessing
    only_dark = {"12 bits"} if trained == "16 bits" else set()
    others = [change(images) for name, change in SCALES.items() if name not in {trained, *only_dark}]
    for other in (*others, (images - images.mean()) / images.std(), own / 65536):
        with pytest.raises(InputError, match=r"Image \d+ .* run from \S+ to \S+, but .* from \S+ to \S+\."):
            preprocessing.convert_arrays(np.concatenate([own, other[:9]]))

    spoilt, dark = own.copy(), SCALES[trained](images * min(0.05, 50 / own.max()))
    spoilt[:, 3, 3:6, 0] = [1e7, -9999, np.nan]
    for fine in (spoilt, dark, 0 * own, own * 1.5):
        assert len(preprocessing.convert_arrays(fine)) == COUNT
