"""IDX, NPZ and CIFAR files, from a path and by name from a local server."""

import gzip
import hashlib
import io
import pickle
import struct
import tarfile
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hpcnas.data import DataOptions, peek, prepare
from hpcnas.data.named import NAMED
from hpcnas.errors import InputError

LABELS = (np.arange(40) % 2).astype(np.uint8)


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def write_idx(folder, images, zipped=True):
    for split, rows in (("train", slice(30)), ("t10k", slice(30, 40))):
        for name, array in (("images-idx3", images), ("labels-idx1", LABELS)):
            content = idx(array[rows])
            path = folder / f"{split}-{name}-ubyte{'.gz' * zipped}"
            path.write_bytes(gzip.compress(content) if zipped else content)


def write_tar(path, members):
    with tarfile.open(path, "w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def planes(images):
    return images.transpose(0, 3, 1, 2).reshape(len(images), -1)


def assert_holds(data, images):
    assert_array_equal(data.images, images.reshape(data.images.shape))
    assert_array_equal(data.labels, LABELS)
    assert data.test.tolist() == list(range(30, 40))


@pytest.mark.parametrize("zipped", [False, True])
def test_idx(tmp_path, noise, zipped):
    images = noise(40, 6, 9)
    write_idx(tmp_path, images, zipped)
    data = prepare(tmp_path)
    assert_holds(data, images)
    assert data.shape == (6, 9, 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no file of images"),
        (b"<html>", "damaged"),
        (gzip.compress(b"<html>"), "does not start like"),
        (gzip.compress(idx(np.zeros((30, 6, 9), np.uint8)))[:-12], "damaged"),
        (gzip.compress(idx(np.zeros((30, 6, 9), np.uint8))[:-1]), "does not match"),
        (gzip.compress(idx(np.zeros((29, 6, 9), np.uint8))), "29 train images"),
        (gzip.compress(struct.pack(">4I", 0x803, 10**9, 1000, 1000)), "over the limit"),
    ],
    ids=range(7),
)
def test_bad_idx(tmp_path, noise, content, message):
    write_idx(tmp_path, noise(40, 6, 9))
    path = tmp_path / "train-images-idx3-ubyte.gz"
    path.write_bytes(content) if content else path.unlink()
    with pytest.raises(InputError, match=message):
        prepare(tmp_path)


def test_npz_of_keras(tmp_path, noise):
    x = noise(40, 6, 9)
    np.savez(tmp_path / "a.npz", x_test=x[30:], y_test=LABELS[30:], X_train=x[:30], y_train=LABELS[:30])
    assert_holds(prepare(tmp_path / "a.npz"), x)


def test_npz_of_medmnist(tmp_path, noise):
    x, arrays = noise(40, 6, 9, 3), {}
    for split, rows in (("train", slice(20)), ("val", slice(20, 30)), ("test", slice(30, 40))):
        arrays |= {f"{split}_images": x[rows], f"{split}_labels": LABELS[rows, None]}
    np.savez_compressed(tmp_path / "a.npz", **arrays, class_names=["well", "ill"])
    data = prepare(tmp_path / "a.npz")
    assert_holds(data, x)
    assert (data.val.tolist(), data.class_names) == (list(range(20, 30)), ("well", "ill"))


def test_two_labels_may_not_share_a_class_name(tmp_path, noise):
    np.savez(tmp_path / "a.npz", x_train=noise(40, 6, 9), y_train=LABELS, class_names=["crane", "crane "])
    with pytest.raises(InputError, match="Several labels have the class name crane"):
        prepare(tmp_path / "a.npz")


def test_bad_npz(tmp_path, noise):
    path, x = tmp_path / "a.npz", noise(40, 6, 9)
    np.savez(path, x, LABELS)
    with pytest.raises(InputError, match="holds arr_0, arr_1"):
        prepare(path)
    np.savez(path, x=x, y=LABELS.astype(object))
    with pytest.raises(InputError, match="never unpickled"):
        prepare(path)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(InputError, match="damaged"):
        prepare(path)


@pytest.mark.parametrize("version", [10, 100])
def test_cifar_binary_packed_and_unpacked(tmp_path, noise, version):
    images = noise(40, 32, 32, 3)
    rows = np.column_stack([LABELS + 7] * (version == 100) + [LABELS, planes(images)])
    if version == 10:
        members = {"test_batch.bin": rows[30:], "data_batch_2.bin": rows[9:30], "data_batch_1.bin": rows[:9]}
    else:
        members = {"test.bin": rows[30:], "train.bin": rows[:30]}
    members = {name: part.tobytes() for name, part in members.items()}
    members["batches.meta.txt" if version == 10 else "fine_label_names.txt"] = b"ship\nfrog\n\n"
    for name, content in members.items():
        (tmp_path / name).write_bytes(content)
    for source in (tmp_path, write_tar(tmp_path / "cifar.tar.gz", {f"c/{k}": v for k, v in members.items()})):
        data = prepare(source)
        assert_holds(data, images)
        assert data.class_names == ("ship", "frog")


def test_an_unknown_archive_is_neither_unpickled_nor_unpacked(tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    members = {str(tmp_path / "escaped"): b"x", "c/data_batch_1": pickle.dumps(MakesAFile())}
    archive = write_tar(tmp_path / "cifar-10-python.tar.gz", members)
    with pytest.raises(InputError, match="SHA-256"):
        prepare(archive)
    assert list(tmp_path.iterdir()) == [archive]


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Serves the files now in tmp_path as a named data set, behind a mirror that lacks them."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    url = f"http://127.0.0.1:{server.server_port}/"

    def publish(name):
        files = {
            file: hashlib.sha256((tmp_path / file).read_bytes()).hexdigest() for file in NAMED[name].files
        }
        monkeypatch.setitem(NAMED, name, replace(NAMED[name], files=files, mirrors=(f"{url}gone/", url)))

    yield publish
    server.shutdown()
    server.server_close()


def test_download_once(tmp_path, noise, publish):
    images = noise(40, 28, 28)
    write_idx(tmp_path, images)
    publish("fashion-mnist")
    data = prepare("Fashion-MNIST")
    assert_holds(data, images)
    assert (data.name, data.class_names) == ("fashion-mnist", ("T-shirt/top", "Trouser"))
    for file in tmp_path.iterdir():
        file.unlink()
    assert prepare("fashion-mnist", DataOptions(image_size=(14, 14))).shape == (14, 14, 1)


def test_a_wrong_checksum_is_refused_and_not_kept(tmp_path, noise, publish, cache):
    write_idx(tmp_path, noise(40, 28, 28))
    publish("mnist")
    write_idx(tmp_path, noise(40, 28, 28))
    with pytest.raises(InputError, match=r"wrong checksum.*hpcnas data mnist"):
        prepare("mnist")
    assert not list((cache / "downloads" / "mnist").iterdir())


@pytest.mark.parametrize(
    ("name", "train", "test", "meta", "prefix"),
    [
        ("cifar10", "data_batch_1", "test_batch", "batches.meta", ""),
        ("cifar100", "train", "test", "meta", "fine_"),
    ],
)
def test_download_cifar(tmp_path, noise, publish, name, train, test, meta, prefix):
    images = noise(40, 32, 32, 3)
    members = {
        test: {"data": planes(images[30:]), f"{prefix}labels": LABELS[30:].tolist()},
        train: {"data": planes(images[:30]), f"{prefix}labels": LABELS[:30].tolist()},
        meta: {f"{prefix}label_names": ["ship", "frog"]},
    }
    write_tar(
        tmp_path / next(iter(NAMED[name].files)), {f"c/{k}": pickle.dumps(v, 2) for k, v in members.items()}
    )
    publish(name)
    data = prepare(name)
    assert_holds(data, images)
    assert data.class_names == ("ship", "frog")


def test_peek_at_a_name_fetches_nothing(cache):
    assert peek("cifar100") == ((32, 32, 3), 100)
    assert peek("mnist", DataOptions(image_size=(14, 16))) == ((14, 16, 1), 10)
    assert not list(cache.iterdir())


def test_the_sample():
    data = prepare("sample")
    assert (data.shape, len(data.class_names)) == peek("sample") == ((28, 28, 1), 10)
    for split, each in ((data.train, 540), (data.val, 60), (data.test, 100)):
        assert np.bincount(data.labels[split]).tolist() == [each] * 10
    assert data.class_names[data.labels[0]] == "Ankle boot"
    assert len(data.notes) == 1 and "near copies" in data.notes[0]
    # Saved runs depend on these staying the same.
    assert prepare("sample", DataOptions(format=1)).fingerprint == "dccda694e3f7ef99"
    assert data.fingerprint == "7f04c214d9d61336"


def test_a_local_folder_with_a_standard_name(tmp_path, class_folders, monkeypatch):
    class_folders(tmp_path / "sample")
    monkeypatch.chdir(tmp_path)
    assert prepare("./sample").class_names == ("cat", "dog")
    assert "write ./sample" in prepare("sample").notes[0]
