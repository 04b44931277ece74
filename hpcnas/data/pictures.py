"""Holds one decoded image, and converts between grey, colour and transparency."""

from dataclasses import dataclass, replace
from typing import BinaryIO, Protocol

import numpy as np
from PIL import Image

from hpcnas.data import arrays, values
from hpcnas.errors import InputError


class UnreadableImage(InputError):
    """One file is missing, damaged or of no use to the network. A data set can do without it."""


@dataclass
class Picture:
    """Holds the pixels of one file or array, with what its header says about them."""

    pixels: np.ndarray
    """[height, width, bands], upright, with the file's own values and type."""
    alpha: bool = False
    """Whether the last band may be blended away as transparency."""
    no_data: float | None = None
    pages: int = 1
    """The number of pages or slices whose bands `pixels` holds, one page after the other."""
    unread_pages: bool = False
    full_size: tuple[int, int] | None = None
    """The file's height and width, if it was decoded at a fraction of them."""

    @classmethod
    def of_array(cls, pixels: np.ndarray) -> Picture:
        """Wraps an array [H, W, C], whose second or fourth band may be transparency if it is 8-bit data."""
        if values.stored_type(pixels[None]) != "uint8":
            return cls(pixels)
        return cls(pixels.astype(np.uint8), alpha=pixels.shape[2] in (2, 4))

    @property
    def kind(self) -> str:
        """Names the file's type, which decides how it compares with files of other types."""
        if self.pixels.dtype == np.uint8:
            return "8-bit"
        return "float" if self.pixels.dtype.kind == "f" else "integer"

    def sample(self) -> np.ndarray:
        """Returns some of the pixels, as an image of one row."""
        sample = values.some_pixels(self.pixels[None]).transpose(0, 2, 1)
        return sample if self.kind == "8-bit" else values.as_floats(sample, self.no_data)

    def has_colour(self) -> bool:
        """Tells whether the first page has three bands that differ where they are visible."""
        if self.pixels.shape[2] // self.pages - self.alpha != 3:
            return False
        for rows in arrays.chunks(self.pixels):
            colours = _on_white(rows) if self.alpha else rows[..., :3]
            if ((colours != colours[..., :1]) & ~np.isnan(colours)).any():
                return True
        return False

    def looks_transparent(self) -> bool:
        """Tells whether the last band is like a mask, rather than a measurement such as infrared."""
        sample = values.some_pixels(self.pixels[None])[0]
        colours, alpha = sample[:-1], sample[-1]
        opaque, visible = np.count_nonzero(alpha == _white(alpha.dtype)), alpha > 0
        if not visible.any():
            return False
        mostly_opaque = 2 * opaque >= visible.sum()
        one_ink = (colours[:, visible] == colours[:, visible][:, :1]).all()  # the drawing is all in alpha
        return bool(mostly_opaque or one_ink or (alpha == alpha[0]).all())

    def in_channels(self, channels: int) -> Picture:
        """Drops further pages, blends transparency and converts between grey and colour, as far as needed."""
        pixels, no_data, bands = self.pixels, self.no_data, self.pixels.shape[2]
        if bands == channels:
            return self
        pixels = pixels[..., : bands // self.pages]
        if self.alpha and pixels.shape[2] != channels:
            pixels = np.concatenate([_on_white(rows) for rows in arrays.chunks(pixels)])
        if (pixels.shape[2], channels) == (1, 3):
            pixels = np.broadcast_to(pixels, (*pixels.shape[:2], 3))
        elif (pixels.shape[2], channels) == (3, 1):
            pixels = np.concatenate([_grey(rows, no_data) for rows in arrays.chunks(pixels)])
        elif pixels.shape[2] != channels:
            raise InputError(f"The image has {bands} channels, but {channels} are needed.")
        return replace(self, pixels=pixels, alpha=False, pages=1)


def _white(dtype: np.dtype) -> float:
    return 1 if dtype.kind == "f" else np.iinfo(dtype).max


def _on_white(pixels: np.ndarray) -> np.ndarray:
    """Blends the last band away. Signed and float values have no white, so what is hidden becomes NaN."""
    colours, alpha = pixels[..., :-1], pixels[..., -1:]
    if pixels.dtype == np.uint8:
        image = Image.fromarray(pixels).convert("RGBA")
        blended = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
        return np.asarray(blended)[..., : colours.shape[2]]
    if pixels.dtype.kind != "u":
        return np.where(alpha > 0, values.as_floats(colours), np.nan)
    white = _white(pixels.dtype)
    return np.rint(white - (white - colours) * (alpha / white)).astype(pixels.dtype)


def _grey(colours: np.ndarray, no_data: float | None) -> np.ndarray:
    if colours.dtype == np.uint8:
        return np.asarray(Image.fromarray(colours).convert("L"))[..., None]
    floats = values.as_floats(colours, no_data)
    green = floats[..., 1:2]
    # Measuring from green keeps the value exact where all three are equal.
    return green + ((floats - green) @ values.LUMA.astype(floats.dtype))[..., None]


def turn_upright(pixels: np.ndarray, orientation: int | None) -> np.ndarray:
    """Applies an EXIF or TIFF orientation, from 1 to 8, to pixels [H, W, C]."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


class OpenFile(Protocol):
    """Gives the decoder of one format the file, and a way to apply the limits on memory."""

    file: BinaryIO

    def reserve(self, height: int, width: int, bytes_a_pixel: int) -> None:
        """Applies the limits. A decoder must call it before it decodes so many pixels."""
