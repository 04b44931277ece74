"""Files as instruments and programs save them must give the values that they hold."""

import struct
import sys
import tracemalloc

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

from hpcnas.data import DataOptions, Preprocessing, find_images, pictures, prepare, summarise
from hpcnas.errors import InputError


def random_images(*shape, top=2047, dtype=np.uint16, count=8):
    return np.random.default_rng(0).uniform(0, top, (count, *shape)).astype(dtype)


def write_all(root, images, write, suffix="tif"):
    for index, image in enumerate(images):
        path = root / "ab"[2 * index // len(images)] / f"{index:03}.{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        write(path, image)
    return root


def tiff(arrange=lambda image: image, **options):
    return lambda path, image: tifffile.imwrite(path, arrange(image), **options)


def encoded(encode):
    return lambda path, image: path.write_bytes(encode(image))


def planes(image):
    return np.moveaxis(image, 2, 0)


def png(path, image):
    Image.fromarray(image).save(path, "PNG")


WRITERS = {
    "colour tif": (3, tiff(photometric="rgb")),
    "planar tif": (3, tiff(planes, photometric="rgb", planarconfig="separate")),
    "big-endian lzw tif": (3, tiff(photometric="rgb", byteorder=">", compression="lzw", predictor=True)),
    "tiled tif": (
        13,
        tiff(photometric="minisblack", planarconfig="contig", tile=(16, 16), compression="zstd"),
    ),
    "two-band tif": (2, tiff(photometric="minisblack", planarconfig="contig", bigtiff=True)),
    "infrared as alpha tif": (4, tiff(photometric="rgb", extrasamples=["unassalpha"])),
    "imagej tif": (5, tiff(planes, imagej=True, metadata={"axes": "CYX"})),
    "ome tif": (5, tiff(planes, ome=True, metadata={"axes": "CYX"})),
    "pages tif": (5, tiff(planes, metadata=None)),
    "array tif": (6, tiff()),
    "array of planes tif": (6, tiff(planes)),
    "min-is-white tif": (1, tiff(lambda image: 65535 - image[..., 0], photometric="miniswhite")),
    "sideways tif": (3, tiff(np.rot90, photometric="rgb", extratags=[(274, "H", 1, 6)])),
    "signed tif": (1, tiff(lambda image: image[..., 0].astype(np.int32))),
    "half tif": (1, tiff(lambda image: image[..., 0].astype(np.float16))),
    "double tif": (1, tiff(lambda image: image.astype(float))),
    "colour png": (3, encoded(imagecodecs.png_encode)),
    "two-band png": (2, encoded(imagecodecs.png_encode)),
    "infrared as alpha png": (4, encoded(imagecodecs.png_encode)),
    "colour jp2": (3, encoded(lambda image: imagecodecs.jpeg2k_encode(image, bitspersample=12))),
    "colour jxl": (3, encoded(lambda image: imagecodecs.jpegxl_encode(image, lossless=True))),
    "colour ppm": (3, encoded(lambda image: b"P6 24 18 2047\n" + image.astype(">u2").tobytes())),
    "grey pgm": (1, encoded(lambda image: b"P5 24 18 65535\n" + image.astype(">u2").tobytes())),
    "text ppm": (3, encoded(lambda image: ("P3 24 18 2047\n" + " ".join(map(str, image.flat))).encode())),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_band_keeps_every_level(tmp_path, name):
    bands, write = WRITERS[name]
    images = random_images(18, 24, bands)
    data = prepare(write_all(tmp_path, images, write, name.split()[-1]))
    assert_array_equal(data.images, images.astype(np.float32), strict=True)
    assert_array_equal([*map(data.preprocessing.read_file, find_images(tmp_path))], data.images)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientations_are_those_of_pillow(orientation, noise):
    image = Image.fromarray(noise(4, 6, 3))
    image.getexif()[274] = orientation
    assert_array_equal(pictures.turn_upright(np.asarray(image), orientation), ImageOps.exif_transpose(image))


def exif_block(*entries):
    """Packs tags of one value each, given as the tag's number, its type and four bytes."""
    packed = b"".join(struct.pack("<HHI4s", tag, kind, 1, value) for tag, kind, value in entries)
    return b"Exif\0\0II*\0\x08\0\0\0" + struct.pack("<H", len(entries)) + packed + bytes(4)


@pytest.mark.parametrize("suffix", ["png", "webp", "jpg"])
@pytest.mark.parametrize(
    ("exif", "turns"),
    [(exif_block((274, 3, b"\x06"), (282, 2, b"a")), -1), (b"Exif\0\0" + b"damaged " * 3, 0)],
    ids=["text for a resolution", "damaged"],
)
def test_a_faulty_exif_block_loses_no_image(tmp_path, save, noise, suffix, exif, turns):
    path = save(tmp_path / f"a.{suffix}", noise(8, 12, 3), exif=exif)
    with Image.open(path) as stored:
        upright = np.rot90(np.asarray(stored), turns)
    assert_array_equal(Preprocessing(*upright.shape).read_file(path), upright)


@pytest.mark.parametrize("mode", ["P", "1", "CMYK"])
def test_a_sideways_tiff_that_pillow_reads_is_turned_once(tmp_path, save, noise, mode):
    image = Image.fromarray(noise(8, 12, 3)).convert(mode)
    path = save(tmp_path / "a.tif", image, tiffinfo={274: 6})
    assert_array_equal(Preprocessing(12, 8, 3).read_file(path), np.rot90(image.convert("RGB"), -1))


@pytest.mark.parametrize("write", [png, tiff(photometric="rgb", extrasamples=["unassalpha"])])
def test_a_fourth_band_is_blended_only_if_it_is_transparency(tmp_path, write):
    images = random_images(8, 8, 4, top=255, dtype=np.uint8)
    assert_array_equal(prepare(write_all(tmp_path / "infrared", images, write)).images, images)
    images[..., 3] = 255
    images[:, :3, :, 3] = 0
    cut_out = prepare(write_all(tmp_path / "cut-out", images, write))
    assert_array_equal(cut_out.images, np.where(images[..., 3:], images[..., :3], 255))


def test_a_tile_whose_infrared_is_saturated_keeps_its_band(tmp_path):
    images = random_images(8, 8, 4, top=255, dtype=np.uint8)
    images[0, ..., 3] = 255
    assert_array_equal(prepare(write_all(tmp_path, images, tiff())).images, images)


@pytest.mark.parametrize(
    ("dtype", "no_data", "tagged"),
    [
        ("i2", -9999, True),
        ("u2", 0, True),
        ("f4", -3.4e38, False),
        ("f8", np.inf, False),
        ("f4", np.nan, True),
    ],
)
def test_no_data_is_not_smeared_by_resizing(tmp_path, dtype, no_data, tagged):
    images = 1000 + random_images(30, 30, top=10, dtype=dtype)
    images[:, :10], images[:, 20, 20] = no_data, no_data
    write = tiff(extratags=[(42113, "s", 0, str(no_data))] if tagged else [])
    data = prepare(write_all(tmp_path, images, write), DataOptions(image_size=(9, 9)))
    assert np.isnan(data.images[:, :3]).all()
    assert_allclose(data.images[:, 3:], 1005, atol=5)


def test_files_of_different_types_share_a_scale_or_are_refused(tmp_path):
    def mixed(name, factor):
        small = random_images(8, 8, 1, top=255, dtype=np.uint8)
        images = [image if index % 4 == 0 else image * np.uint16(factor) for index, image in enumerate(small)]
        data = prepare(write_all(tmp_path / name, images, tiff()))
        assert_allclose(data.images, small, rtol=1e-6)
        assert_array_equal([*map(data.preprocessing.read_file, find_images(tmp_path / name))], data.images)

    mixed("same units", 1)
    mixed("full scale", 257)
    with pytest.raises(
        InputError, match=r"different scales: 8-bit files reach 255 .*000\.tif.* integer files"
    ):
        mixed("12 bits", 16)


def test_files_with_different_bands_are_refused(tmp_path):
    images = [*random_images(8, 8, 4), *random_images(8, 8, 3)]
    with pytest.raises(InputError, match=r"8 such as .* have 4, and 8 such as .* have 3"):
        prepare(write_all(tmp_path, images, tiff()))


def test_an_8_bit_file_is_refused_by_a_deep_model_but_a_dark_one_is_not(tmp_path, save):
    preprocessing = prepare(write_all(tmp_path / "data", random_images(8, 8), tiff())).preprocessing
    dark = random_images(8, 8, top=200)[0]
    assert_array_equal(preprocessing.read_file(save(tmp_path / "dark.png", dark))[..., 0], dark)
    with pytest.raises(InputError, match=r"preview\.png: its values run from \d+ to 1\d\d, but .* to 20\d\d"):
        preprocessing.read_file(save(tmp_path / "preview.png", dark.astype(np.uint8)))


@pytest.mark.parametrize("odd", ["colour", "deep"])
def test_one_odd_file_among_many_is_not_missed(tmp_path, odd):
    images = [*random_images(4, 4, 3, top=255, count=300)[..., :1].repeat(3, axis=3)]
    images[101][0, 0] = (1, 2, 3) if odd == "colour" else 300
    data = prepare(write_all(tmp_path, images, encoded(imagecodecs.png_encode), "png"))
    assert_array_equal(data.images, np.array(images)[..., : 3 if odd == "colour" else 1])


@pytest.mark.parametrize(("dtype", "border"), [(np.uint8, 0), (np.uint16, np.nan)])
def test_proportions_survive_where_they_vary_much(tmp_path, dtype, border):
    white = np.iinfo(dtype).max
    images = [np.full(size, white, dtype) for size in [(20, 20)] * 4 + [(10, 40), (40, 10)] * 2]
    data = prepare(write_all(tmp_path, images, png, "png"))
    long = np.full((20, 20), border, float)
    long[8:13] = white
    assert_array_equal(data.images[[0, 4, 5], ..., 0], [images[0], long, long.T])
    assert "padded" in data.notes[0]


def test_slightly_different_proportions_are_stretched(tmp_path):
    images = [np.full((20, width), 9 + width, np.uint8) for width in range(17, 25)]
    assert prepare(write_all(tmp_path, images, png, "png")).images.all()


def test_a_huge_file_takes_little_more_memory_than_its_pixels(tmp_path):
    ramp = np.broadcast_to(np.arange(6000, dtype=np.uint16), (6000, 6000))
    tifffile.imwrite(tmp_path / "huge.tif", ramp, compression="zstd")
    tracemalloc.start()
    small = Preprocessing(6, 6, 1, "float32").read_file(tmp_path / "huge.tif")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(small[0, 1:-1, 0], [1499.5, 2499.5, 3499.5, 4499.5])
    assert peak < 2 * ramp.size * ramp.itemsize


def test_a_missing_library_is_named(tmp_path, class_folders, monkeypatch):
    class_folders(tmp_path)
    (tmp_path / "cat" / "phone.heic").write_bytes(b"\0\0\0\x18ftypheic" + bytes(50))
    (tmp_path / "cat" / "scan.dcm").write_bytes(bytes(128) + b"DICM")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    monkeypatch.setitem(sys.modules, "pydicom", None)
    summary = summarise(prepare(tmp_path))
    assert "pip install pillow-heif" in summary and "pydicom" in summary


@pytest.mark.parametrize("suffix", ["avif", "heic"])
def test_phone_formats(tmp_path, save, suffix):
    if suffix == "heic":
        pytest.importorskip("pillow_heif").register_heif_opener()
    image = np.full((16, 16, 3), (200, 100, 30), np.uint8)
    assert_allclose(Preprocessing(16, 16, 3).read_file(save(tmp_path / f"a.{suffix}", image)), image, atol=4)


@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
def test_dicom_is_read_in_its_own_units(tmp_path, photometric):
    pydicom, stored = pytest.importorskip("pydicom"), random_images(8, 8)[0]
    scan = pydicom.Dataset()
    scan.set_pixel_data(4095 - stored if photometric == "MONOCHROME1" else stored, photometric, 12)
    scan.SOPClassUID, scan.RescaleSlope, scan.RescaleIntercept = pydicom.uid.CTImageStorage, 1, -1024
    scan.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    assert_array_equal(
        Preprocessing(8, 8, 1, "float32").read_file(tmp_path / "a.dcm")[..., 0], stored - 1024.0
    )
