import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hpcnas.data import DataOptions, Preprocessing, from_arrays
from hpcnas.errors import InputError

LABELS = np.arange(30) % 3

FORMS = {
    "floats to 1": lambda x: (x / 255).astype(np.float32),
    "floats to 255": lambda x: x.astype(float),
    "int64": lambda x: x.astype(int),
    "16 bits": lambda x: x.astype(np.uint16) * 257,
    "8 bits in 16": lambda x: x.astype(np.uint16),
    "signed": lambda x: x / 127.5 - 1,
    "channels first": lambda x: x.transpose(0, 3, 1, 2),
    "lists": lambda x: x.tolist(),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(8, 12, 3), (8, 12, 1), (8, 8, 13)])
def test_every_form_gives_the_same_pixels(noise, form, shape):
    images = noise(30, *shape)
    given = FORMS[form](images)
    data = from_arrays(given, LABELS)
    assert_array_equal(data.images, images)
    assert_array_equal(data.preprocessing.convert_arrays(given[:2]), images[:2])
    assert_array_equal(data.preprocessing.convert_arrays(data.images), images)


def test_splits_may_differ_in_scale(noise):
    images, test = noise(30, 8, 8, 1), noise(30, 8, 8, 1)
    data = from_arrays(images / 255, LABELS, test=(test.astype(float), LABELS))
    assert_array_equal(data.images, np.concatenate([images, test]))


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
    assert_array_equal(Preprocessing(8, 8, 1).convert_arrays(grey.repeat(3, axis=3) / 255), grey)
    assert_array_equal(Preprocessing(8, 8, 1).convert_arrays(grey[0, ..., 0]), grey[:1])
    assert_array_equal(Preprocessing(8, 8, 3).convert_arrays(grey), grey.repeat(3, axis=3))
    with pytest.raises(InputError, match="expects 0 to 1"):
        Preprocessing(8, 8, 1).convert_arrays(grey / 127.5 - 1)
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
