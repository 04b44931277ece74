import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hpcnas.data import DataOptions, Preprocessing, from_arrays
from hpcnas.errors import InputError

LABELS = np.arange(30) % 3

FORMS = {
    "floats to 255": lambda x: x.astype(float),
    "int64": lambda x: x.astype(int),
    "8 bits in 16": lambda x: x.astype(np.uint16),
    "channels first": lambda x: x.transpose(0, 3, 1, 2),
    "lists": lambda x: x.tolist(),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(8, 12, 3), (8, 12, 1), (8, 8, 13)])
def test_every_form_gives_the_same_pixels(noise, form, shape):
    images = noise(30, *shape)
    given = FORMS[form](images)
    data = from_arrays(given, LABELS)
    assert_array_equal(data.images, images, strict=True)
    assert_array_equal(data.preprocessing.convert_arrays(given[:2]), images[:2])
    assert_array_equal(data.preprocessing.convert_arrays(data.images), images)


@pytest.mark.parametrize(("train", "test"), [(1 / 255, 1), (1, 1 / 255), (257.0, 1), (1, 257.0)])
def test_splits_on_different_scales_are_refused(noise, train, test):
    with pytest.raises(InputError, match=r"test images are on another scale.* run from .* run from"):
        from_arrays(noise(30, 8, 8) * train, LABELS, test=(noise(30, 8, 8) * test, LABELS))


@pytest.mark.parametrize(
    ("given", "axis", "shape"),
    [
        ((500, 1, 1), None, (500, 1, 1)),
        ((1, 500, 3), None, (1, 500, 3)),
        ((1, 500, 12), None, (1, 500, 12)),
        ((3, 1, 500), None, (1, 500, 3)),
        ((1, 40, 101), None, (40, 101, 1)),
        ((103, 9, 9), None, (9, 9, 103)),
        ((9, 9, 103), None, (9, 9, 103)),
        ((6, 10, 20), "last", (6, 10, 20)),
        ((8, 8, 8), "first", (8, 8, 8)),
    ],
)
def test_the_channel_axis_is_found_and_a_saved_model_reads_arrays_alike(noise, given, axis, shape):
    images = noise(30, *given)
    data = from_arrays(images, LABELS, options=DataOptions(channel_axis=axis))
    assert data.shape == shape
    assert_array_equal(data.preprocessing.convert_arrays(images), data.images)
    assert_array_equal(data.preprocessing.convert_arrays(images[3]), data.images[3:4])


def test_shrinking_keeps_the_thin_lines_of_a_mask():
    masks = np.zeros((30, 40, 40), bool)
    masks[np.arange(30), np.arange(30)] = True
    assert from_arrays(masks, LABELS, options=DataOptions(image_size=(8, 8))).images.any(axis=(1, 2, 3)).all()


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        (np.array([2, 10, 700])[LABELS], ("2", "10", "700")),
        (np.array([-1.0, 0.0, 1.0])[LABELS], ("-1", "0", "1")),
        (np.eye(3)[LABELS], ("0", "1", "2")),
        (LABELS[:, None], ("0", "1", "2")),
        (np.array([b"a", b"b", b"c"])[LABELS], ("a", "b", "c")),
        (np.array([" a", "b ", "é"], object)[LABELS], ("a", "b", "é")),
    ],
)
def test_labels(noise, labels, names):
    data = from_arrays(noise(30, 8, 8), labels)
    assert_array_equal(data.labels, LABELS)
    assert (data.class_names, data.labels.dtype) == (names, np.int32)


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (np.zeros((30, 784)), LABELS, "Reshape"),
        (np.zeros((30, 8, 8)), LABELS[:20], "30 train images"),
        (np.zeros((30, 8, 8)), LABELS / 2, "0.5"),
        (np.zeros((30, 8, 8)), np.ones((30, 3)), "not one-hot"),
        (np.zeros((3, 8, 8)), ["a", None, "b"], "Image 1 .* no label"),
        (np.full((30, 8, 8), np.nan), LABELS, "NaN"),
        ([np.zeros((8, 8)), np.zeros((9, 9))], [0, 1], "differ in shape"),
        (np.full((30, 8, 8), "a"), LABELS, "numbers"),
        (np.zeros((0, 8, 8)), [], "no training images"),
    ],
)
def test_bad_arrays(images, labels, message):
    with pytest.raises(InputError, match=message):
        from_arrays(images, labels)


def test_resizing_arrays_and_files_agrees(tmp_path, noise, save):
    images = noise(30, 20, 16, 3)
    data = from_arrays(images, LABELS, options=DataOptions(image_size=(10, 6)))
    assert data.images.shape == (30, 10, 6, 3)
    assert_array_equal(data.preprocessing.read_file(save(tmp_path / "a.png", images[4])), data.images[4])
    assert_array_equal(data.preprocessing.convert_arrays(images[4]), data.images[4:5])


def test_new_arrays_for_a_saved_model(noise):
    grey = noise(5, 8, 8, 1)
    assert_array_equal(Preprocessing(8, 8, 1).convert_arrays(grey.repeat(3, axis=3) * 1.0), grey)
    assert_array_equal(Preprocessing(8, 8, 1).convert_arrays(grey[0, ..., 0]), grey[:1])
    assert_array_equal(Preprocessing(8, 8, 3).convert_arrays(grey), grey.repeat(3, axis=3))
    with pytest.raises(InputError, match="1 channels, but 6"):
        Preprocessing(8, 8, 6).convert_arrays(grey)


@pytest.mark.parametrize(
    ("channels", "shape", "images"),
    [
        (1, (9, 9, 3), 1),
        (1, (9, 9, 1), 1),
        (1, (3, 8, 8), 3),
        (1, (5, 9, 9), 5),
        (3, (3, 9, 9), 1),
        (3, (9, 9, 4), 1),
        (3, (2, 8, 8), 2),
    ],
)
def test_three_axes_are_one_image_or_several_grey_ones(noise, channels, shape, images):
    assert Preprocessing(8, 8, channels).convert_arrays(noise(*shape)).shape == (images, 8, 8, channels)
