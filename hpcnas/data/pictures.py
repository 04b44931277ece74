"""One image at a time, through Pillow."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from hpcnas.data import limits, values
from hpcnas.errors import InputError, UserError

# Pillow would otherwise try every format it knows, and hands some to other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}

# `_open` applies the limit on pixels, and a damaged EXIF block does no harm.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", message=".*EXIF", module="PIL")


class UnreadableImage(InputError):
    """One file is missing or damaged. A data set can do without it."""


class Facts(NamedTuple):
    height: int
    width: int
    colour: bool
    extent: values.Extent | None
    several_frames: bool


def inspect(path: str | Path, look_for_colour: bool) -> Facts:
    """Reads only the header, unless the pixels are deep or must be searched for colour."""
    with _open(path) as image:
        width, height = image.size
        if "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8):
            width, height = height, width
        # A phone's JPEG often carries a preview as a second frame.
        several_frames = image.format != "MPO" and getattr(image, "is_animated", False)
        if _is_deep(image):
            return Facts(height, width, False, values.measure(np.asarray(image)), several_frames)
        colour = look_for_colour and _has_colour(image)
        return Facts(height, width, colour, values.EIGHT_BIT, several_frames)


def read(
    path: str | Path, shape: tuple[int, int, int], value_range: tuple[float, float] | None
) -> np.ndarray:
    """A file as uint8 [H, W, C]."""
    with _open(path) as image:
        side = 2 * max(shape[:2])
        image.draft(None, (side, side))  # lets a large JPEG decode at down to an eighth of its size
        ImageOps.exif_transpose(image, in_place=True)
        if _is_deep(image):
            deep = np.asarray(image)
            return fit(values.to_uint8(deep, values.scale_of(deep, value_range))[..., None], shape)
        return fit(_in_channels(image, shape[2]), shape)


def fit(pixels: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray:
    """Brings uint8 [h, w, c] to a shape. Stretches, since cropping could cut the subject away."""
    height, width, channels = shape
    if pixels.shape[2] != channels:
        if pixels.shape[2] not in _MODES or channels not in (1, 3):
            raise InputError(f"The images have {pixels.shape[2]} channels, but {channels} are needed.")
        pixels = _in_channels(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), channels)
    if pixels.shape == shape:
        return pixels
    planes = [Image.fromarray(pixels[..., channel]) for channel in range(channels)]
    return np.dstack([np.asarray(p.resize((width, height), Image.Resampling.BILINEAR)) for p in planes])


def _in_channels(image: Image.Image, channels: int) -> np.ndarray:
    if channels not in _MODES:
        raise InputError(f"An image file cannot hold the {channels} channels needed. Give arrays instead.")
    if channels in (1, 3) and image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.atleast_3d(np.asarray(image.convert(_MODES[channels])))


def _is_deep(image: Image.Image) -> bool:
    """More than 8 bits a pixel, which Pillow's own conversion would clip."""
    return image.mode.startswith(("I", "F"))


def _has_colour(image: Image.Image) -> bool:
    if image.mode in ("1", "L", "LA"):
        return False
    image.draft(None, (256, 256))
    pixels = _in_channels(image, 3)
    return bool((pixels != pixels[..., :1]).any())


@contextmanager
def _open(path: str | Path) -> Iterator[Image.Image]:
    source, cure = Path(path), "Shrink or remove it."
    try:
        size = source.stat().st_size
        limits.check(size, limits.FILE_BYTES, f"Bytes in {path}", cure)
        if size == 0:  # also a pipe or a device, which would never finish opening
            raise ValueError("the file is empty")
        # Given a name, Pillow memory-maps an uncompressed TIFF, and scrambles one that is rotated.
        with source.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
            limits.check(image.width * image.height, limits.FILE_PIXELS, f"Pixels in {path}", cure)
            try:
                yield image
            except InputError as error:
                raise UnreadableImage(f"Cannot read {path}: {error}") from error
    except (UserError, MemoryError):  # neither a signal nor a lack of memory is the file's fault
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"Pixels in {path}: over the limit of {limits.FILE_PIXELS:,}. {cure}") from error
    except UnidentifiedImageError as error:
        raise UnreadableImage(f"Cannot read {path}: it is damaged or not an image") from error
    except Exception as error:  # Pillow's decoders raise many types on damaged files
        raise UnreadableImage(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
