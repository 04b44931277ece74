"""Decodes TIFF files with any number of bands, of any type, through tifffile."""

import logging
import math

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from hpcnas.data import arrays, limits
from hpcnas.data.pictures import OpenFile, Picture, turn_upright

_GDAL_NODATA, _ORIENTATION = 42113, 274

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # a damaged file is reported once, by its name


def read(source: OpenFile) -> Picture | None:
    """Decodes the file, or returns None if it has a palette or a colour space that Pillow must convert."""
    source.file.seek(0)
    with tifffile.TiffFile(source.file, _multifile=False) as file:  # each file of an OME set is one image
        if not file.pages:
            raise ValueError("it is damaged or not an image")
        page = file.pages.first
        plain = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)
        if page.bitspersample in (1, 2, 4) or not (plain or page.bitspersample > 8):
            return None
        if page.dtype is None or page.dtype.kind not in "uif":
            raise ValueError(f"its samples are not real numbers, but {page.dtype}")
        pixels, pages, unread = _bands(source, file)
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            white = 2**page.bitspersample - 1 if pixels.dtype.kind == "u" else -(pixels.dtype.kind == "i")
            np.subtract(white, pixels, out=pixels)
        no_data = page.tags.valueof(_GDAL_NODATA)
        picture = Picture(
            turn_upright(pixels, page.tags.valueof(_ORIENTATION)),
            no_data=float(no_data.replace(",", ".")) if no_data else None,
            pages=pages,
            unread_pages=unread,
        )
        # Many programs tag any fourth band as alpha, so the tag alone proves nothing.
        tagged = set(page.extrasamples) & {EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA}
        if tagged and pixels.shape[2] == page.samplesperpixel in (2, 4) and picture.looks_transparent():
            picture.alpha = True
            if EXTRASAMPLE.ASSOCALPHA in tagged and pixels.dtype.kind == "u":
                _undo_premultiplication(pixels)
        return picture


def _bands(source: OpenFile, file: tifffile.TiffFile) -> tuple[np.ndarray, int, bool]:
    """Returns the pixels [H, W, bands], the number of pages among the bands, and whether more are unread."""
    page, unread = file.pages.first, False
    stack = file.series[0] if file.pages.is_multipage or file.is_imagej else page
    axes, shape = stack.axes, stack.shape
    # tifffile saves an array [H, W, C] as H pages, unless it is told what the axes mean.
    if axes == "QYX" and arrays.guess_channel_axis((1, *shape)) == "last":
        axes = "YXS"
    elif axes == "QYX":
        axes = "SYX"
    sizes = dict(zip(axes, shape, strict=True))
    bands = math.prod(shape) // (sizes["Y"] * sizes["X"])
    if bands > limits.CHANNELS or stack.nbytes > limits.FILE_DECODED_BYTES:
        stack, axes, sizes, unread = page, page.axes, dict(zip(page.axes, page.shape, strict=True)), True
        bands = page.size // (sizes["Y"] * sizes["X"])
    elif stack is not page:
        unread = len(file.series) > 1 and not (
            file.series[1].keyframe.is_reduced or file.series[1].keyframe.is_mask
        )
    source.reserve(sizes["Y"], sizes["X"], stack.nbytes // (sizes["Y"] * sizes["X"]))

    order = sorted(range(len(axes)), key=lambda axis: {"Y": 0, "X": 1, "C": 3, "S": 4}.get(axes[axis], 2))
    pixels = stack.asarray(maxworkers=1).transpose(order).reshape(sizes["Y"], sizes["X"], bands)
    return pixels, bands // (sizes.get("C", 1) * sizes.get("S", 1)), unread


def _undo_premultiplication(pixels: np.ndarray) -> None:
    white = np.iinfo(pixels.dtype).max
    for rows in arrays.chunks(pixels):
        rows[..., :-1] = np.rint(rows[..., :-1] * (white / np.maximum(rows[..., -1:], 1))).clip(0, white)
