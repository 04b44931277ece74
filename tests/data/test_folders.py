import json
import unicodedata

import loky
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from hpcnas.data import DataOptions, Preprocessing, find_images, limits, peek, prepare, summarise
from hpcnas.data.image_files import ImageFile
from hpcnas.errors import InputError, Stopped


def test_flat_folders(tmp_path, class_folders):
    images = class_folders(tmp_path, each=70)
    data = prepare(tmp_path)
    assert_array_equal(data.images, images)
    assert data.labels.tolist() == [0] * 70 + [1] * 70
    assert (data.class_names, data.shape, data.notes) == (("cat", "dog"), (8, 12, 3), ())
    assert (len(data.train), len(data.val), len(data.test)) == (112, 14, 14)
    assert peek(tmp_path) == ((8, 12, 3), 2)


@pytest.mark.parametrize("names", [("train", "val", "test"), ("Training", "VALID", "Test")])
def test_split_folders_inside_a_wrapper(tmp_path, class_folders, names):
    made = [class_folders(tmp_path / "unpacked" / name, each=3) for name in names]
    data = prepare(tmp_path)
    for indices, images in zip((data.train, data.val, data.test), made, strict=True):
        assert_array_equal(data.images[indices], images)


def test_several_processes_give_the_same_as_one(tmp_path, class_folders, monkeypatch):
    images = class_folders(tmp_path, each=300)
    (tmp_path / "cat" / "100 empty.png").touch()
    monkeypatch.setattr(loky, "cpu_count", lambda: 2)
    data = prepare(tmp_path)
    assert_array_equal(data.images, images)
    assert data.labels.tolist() == [0] * 300 + [1] * 300
    assert "100 empty.png" in summarise(data)


def test_train_can_be_a_class(tmp_path, class_folders):
    class_folders(tmp_path)
    (tmp_path / "dog").rename(tmp_path / "train")
    assert prepare(tmp_path).class_names == ("cat", "train")


def test_mess_gives_the_same_as_clean(tmp_path, save, noise):
    images = noise(16, 8, 12)
    images[3, :2] = 255
    clean, messy = tmp_path / "clean", tmp_path / "my méss"
    for index, image in enumerate(images):
        save(clean / ("café au lait", "thé")[index // 8] / f"{index:02}.png", image)

    folder = messy / unicodedata.normalize("NFD", "café au lait")
    transparent = np.dstack([images[3]] * 3 + [np.full((8, 12), 255, np.uint8)])
    transparent[:2] = 0
    palette = Image.fromarray(255 - images[2])
    palette.putpalette([255 - level for level in range(256) for _ in range(3)])
    sideways = Image.Exif()
    sideways[0x0112] = 6
    save(folder / "00 é.PNG", np.dstack([images[0]] * 3))
    save(folder / "01.png", images[1].astype(np.uint16) * 257)
    save(folder / "02.png", palette)
    save(folder / "03.png", transparent)
    save(folder / "04.png", np.rot90(images[4]), exif=sideways)
    save(folder / "05.TIF", (images[5] / 255).astype(np.float32))
    save(folder / "06.tiff", np.rot90(images[6]), exif=sideways)
    save(folder / "07.bmp", images[7])
    for index in range(8, 16):
        save(messy / "thé" / f"{index:02}.gif", images[index])
    for clutter in (".ipynb_checkpoints/a.png", "__MACOSX/thé/a.png", "thé/._08.png", "results/1/plot.png"):
        save(messy / clutter, images[0])
    (messy / "results" / "1" / "run.json").write_text('{"format": 1, "command": "search", "settings": {}}')
    (messy / "thé" / "Thumbs.db").write_bytes(b"x")
    (messy / "thé" / "loop").symlink_to(messy)

    data = prepare(messy)
    assert_array_equal(data.images[..., 0], images)
    assert (data.fingerprint, data.notes) == (prepare(clean).fingerprint, ())


def test_grey_among_colour_and_mixed_sizes(tmp_path, class_folders, save):
    class_folders(tmp_path)
    save(tmp_path / "dog" / "z.png", np.full((40, 30), 77, np.uint8))
    data = prepare(tmp_path)
    assert_array_equal(data.images[-1], np.full((8, 12, 3), 77))
    assert "2 different sizes are resized to 8x12" in data.notes[0]


def test_twelve_bits_in_sixteen_keep_their_levels(tmp_path, save):
    ramp = np.arange(4096, dtype=np.uint16).reshape(64, 64)
    files = [save(tmp_path / "ab"[index // 3] / f"{index}.png", ramp // (index + 1)) for index in range(6)]
    data = prepare(tmp_path)
    assert [int(image.max()) for image in data.images] == [4095, 2047, 1365, 1023, 819, 682]
    saved = Preprocessing.from_json(json.loads(json.dumps(data.preprocessing.to_json())))
    assert saved == data.preprocessing
    assert_array_equal([*map(saved.read_file, files[4:])], data.images[4:])


def test_photographs_shrink_and_new_files_are_treated_alike(tmp_path, save, noise):
    upright = Image.Exif()
    upright[0x0112] = 8
    for index in range(6):
        save(tmp_path / "ab"[index // 3] / f"{index}.jpg", noise(600, 800, 3), exif=upright)
    data = prepare(tmp_path)
    assert data.shape == (111, 83, 3)
    assert "--image-size" in data.notes[0]
    assert_array_equal([*map(data.preprocessing.read_file, find_images(tmp_path))], data.images)
    assert prepare(tmp_path, DataOptions(image_size=(20, 30))).shape == (20, 30, 3)


def test_what_is_left_out_is_listed(tmp_path, class_folders, save, noise):
    images = class_folders(tmp_path)
    whole = (tmp_path / "cat" / "000.png").read_bytes()
    bad = {"cut.png": whole[:150], "empty.jpg": b"", "page.jpg": b"<html>"}
    for name, content in bad.items():
        (tmp_path / "cat" / name).write_bytes(content)
    (tmp_path / "cat" / "notes.txt").write_bytes(b"x")
    save(tmp_path / "loose.png", noise(8, 8))

    data = prepare(tmp_path)
    assert_array_equal(data.images, images)
    assert data.labels.tolist() == [0] * 6 + [1] * 6
    assert "Unreadable images left out: 3" in data.notes[0]
    assert all(name in summarise(data) for name in [*bad, "notes.txt", "loose.png"])
    with pytest.raises(InputError, match=r"cut\.png"):
        data.preprocessing.read_file(tmp_path / "cat" / "cut.png")


def test_wrong_paths(tmp_path):
    with pytest.raises(InputError, match=r"No data at .*fashion-mnist"):
        prepare(tmp_path / "nothing")
    (tmp_path / "a.zip").write_bytes(b"x")
    with pytest.raises(InputError, match="Unpack"):
        prepare(tmp_path / "a.zip")
    with pytest.raises(InputError, match="no images"):
        find_images(tmp_path)
    with pytest.raises(InputError, match="No such file"):
        find_images(tmp_path / "nothing")


@pytest.mark.parametrize("limit", ["FILE_PIXELS", "FILE_BYTES", "CLASSES", "IMAGES", "DECODED_BYTES"])
def test_limits(tmp_path, class_folders, monkeypatch, limit):
    class_folders(tmp_path)
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(InputError, match="over the limit of 1"):
        prepare(tmp_path)


def test_a_small_file_with_a_huge_image_is_refused(tmp_path, class_folders, save):
    class_folders(tmp_path)
    (tmp_path / "cat" / "huge.pgm").write_bytes(b"P5 90000 90000 255 x")
    with pytest.raises(InputError, match=r"huge\.pgm: over the limit"):
        prepare(tmp_path)


def test_a_signal_while_decoding_blames_no_image(tmp_path, class_folders, monkeypatch):
    def signalled(*_, **__):
        monkeypatch.setattr(ImageFile, "load", load)
        raise Stopped("pretended")

    images, load = class_folders(tmp_path), ImageFile.load
    monkeypatch.setattr(ImageFile, "load", signalled)
    with pytest.raises(Stopped):
        prepare(tmp_path)
    assert_array_equal(prepare(tmp_path).images, images)
