"""Opens an image file of any supported type, and decodes it with the library that keeps its values."""

import struct
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.ImageFile import ImageFile as PillowFile

from hpcnas.data import limits, parallel
from hpcnas.data.pictures import Picture, UnreadableImage, turn_upright
from hpcnas.errors import InputError, UserError

# Pillow would otherwise try every format it knows, and hands some to other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000")
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_CURE = "Shrink or remove it."

# `ImageFile.reserve` applies the limit on pixels, and a damaged EXIF block does no harm.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", message=".*EXIF", module="PIL")


class ImageFile:
    """Reads an open file. Whatever goes wrong inside `with open_file(...)` is reported under its name."""

    def __init__(self, path: str | Path, file: BinaryIO, cleanup: ExitStack) -> None:
        self.path, self.file, self._cleanup = path, file, cleanup
        self._start = file.read(132)
        self._image: PillowFile | None = None
        self._reserved = False

    def reserve(self, height: int, width: int, bytes_a_pixel: int) -> None:
        """Applies the limits before decoding, and waits if other processes hold large images."""
        self._check_pixels(height * width)
        size = height * width * bytes_a_pixel
        limits.check(size, limits.FILE_DECODED_BYTES, f"Decoded bytes of {self.path}", _CURE)
        if not self._reserved:
            self._cleanup.enter_context(parallel.memory_for(size))
            self._reserved = True

    def plain_header(self) -> Image.Image | None:
        """Returns the undecoded image if it is a single frame of 8-bit grey or colour, and else None."""
        if self._is_tiff() or self._is_dicom() or self._other_codec():
            return None
        image = self.pillow()
        plain = image.mode in ("L", "RGB") and not image.has_transparency_data
        return image if plain and not self._has_deep_samples() and not is_animated(image) else None

    def decode(self, size: tuple[int, int]) -> Picture:
        """Decodes the image. A large JPEG may come out smaller, but still at least twice `size`."""
        if self._is_dicom():
            from hpcnas.data import dicom

            return dicom.read(self)
        if codec := self._other_codec():
            return self._decode_with(codec)
        if self._is_tiff():
            from hpcnas.data import tiff

            if picture := tiff.read(self):
                return picture
        image = self.pillow()
        if self._has_deep_samples():
            return self._decode_deep(image)
        full_size, animated = upright_size(image), is_animated(image)
        orientation = _orientation(self.load(size))
        if image.mode.startswith(("I", "F")):
            return Picture(turn_upright(np.asarray(image)[..., None], orientation), unread_pages=animated)
        alpha = image.has_transparency_data
        mode = ("L" if image.mode in ("1", "L", "LA") else "RGB") + "A" * alpha
        stored = np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))
        # Pillow's exif_transpose also writes the EXIF block anew, which fails on some cameras' tags.
        pixels = turn_upright(stored, orientation)
        return Picture(pixels, alpha, unread_pages=animated, full_size=full_size if self._is_jpeg() else None)

    def pillow(self) -> PillowFile:
        """Opens the file with Pillow, which reads only its header at first."""
        if self._image is None:
            self.file.seek(0)
            # Given a name, Pillow memory-maps an uncompressed TIFF, and scrambles one that is rotated.
            self._image = self._cleanup.enter_context(Image.open(self.file, formats=self._formats()))
            self._check_pixels(self._image.height * self._image.width)
        return self._image

    def load(self, size: tuple[int, int]) -> Image.Image:
        """Decodes the file with Pillow, without applying the orientation in its EXIF block."""
        image, side = self.pillow(), 2 * max(size)
        image.draft(None, (side, side))  # lets a large JPEG decode at down to an eighth of its size
        self.reserve(image.height, image.width, 1 if image.mode == "L" else 4)
        image.load()
        return image

    def _check_pixels(self, pixels: int) -> None:
        limits.check(pixels, limits.FILE_PIXELS, f"Pixels in {self.path}", _CURE)

    def _is_jpeg(self) -> bool:
        return self._start.startswith(b"\xff\xd8")

    def _is_tiff(self) -> bool:
        return self._start.startswith(_TIFF_STARTS)

    def _is_dicom(self) -> bool:
        return self._start[128:] == b"DICM" or str(self.path).lower().endswith((".dcm", ".dicom"))

    def _other_codec(self) -> str | None:
        """Names imagecodecs' decoder for a format that Pillow does not know."""
        if self._start.startswith(b"v/1\x01"):
            raise UnreadableImage("OpenEXR files are not supported: save them as float TIFF")
        if self._start.startswith((b"\xff\x0a", b"\0\0\0\x0cJXL ")):
            return "jpegxl"
        return "jpegxr" if self._start.startswith(b"II\xbc") else None

    def _formats(self) -> tuple[str, ...]:
        """Returns the formats that Pillow may try. HEIC needs a plugin."""
        if self._start[4:8] != b"ftyp":
            is_tga = str(self.path).lower().endswith(".tga")  # which has no signature
            return (*_FORMATS, "TGA") if is_tga else _FORMATS
        if b"avif" in self._start[8:32] or b"avis" in self._start[8:32]:
            return ("AVIF",)
        try:
            import pillow_heif
        except ImportError:
            raise UnreadableImage("HEIC files need a plugin: pip install pillow-heif") from None
        pillow_heif.register_heif_opener()
        return ("HEIF",)

    def _has_deep_samples(self) -> bool:
        """Tells whether the file may have more than 8 bits a sample, which Pillow would drop or rescale."""
        image = self.pillow()
        if image.format == "PNG":
            return self._start[24] == 16 and image.mode in ("RGB", "RGBA", "LA")
        if image.format == "PPM" and image.mode in ("RGB", "I"):
            arguments = image.tile[0][3]
            maximum = arguments[-1] if isinstance(arguments, tuple) else 255
            return image.mode == "I" or (isinstance(maximum, int) and maximum > 255)
        return image.format == "JPEG2000" and image.mode not in ("P", "PA", "CMYK")

    def _decode_deep(self, image: PillowFile) -> Picture:
        self.reserve(image.height, image.width, 2 * len(image.getbands()))
        if image.format != "PPM":
            orientation = _orientation(image) if "exif" in image.info else 1
            return self._decode_with("png" if image.format == "PNG" else "jpeg2k", orientation)
        codec, _, offset, _ = image.tile[0]
        self.file.seek(offset)
        count = image.height * image.width * len(image.getbands())
        samples = np.fromfile(self.file, *(("u2", count, " ") if codec == "ppm_plain" else (">u2", count)))
        return Picture(samples.astype(np.uint16).reshape(image.height, image.width, len(image.getbands())))

    def _decode_with(self, codec: str, orientation: int | None = 1) -> Picture:
        import imagecodecs

        self.file.seek(0)
        pixels = getattr(imagecodecs, f"{codec}_decode")(self.file.read())
        animated = pixels.ndim == 4
        pixels = turn_upright(np.atleast_3d(pixels[0] if animated else pixels), orientation)
        self._check_pixels(pixels.shape[0] * pixels.shape[1])
        return Picture(pixels, alpha=pixels.shape[2] in (2, 4), unread_pages=animated)


@contextmanager
def open_file(path: str | Path) -> Iterator[ImageFile]:
    """Opens a file, and turns its faults into UnreadableImage. A file over the limits raises InputError."""
    try:
        size = Path(path).stat().st_size
        limits.check(size, limits.FILE_BYTES, f"Bytes in {path}", _CURE)
        if size == 0:  # also a pipe or a device, which would never finish opening
            raise ValueError("the file is empty")
        with ExitStack() as cleanup:
            yield ImageFile(path, cleanup.enter_context(open(path, "rb")), cleanup)  # noqa: PTH123
    except limits.OverLimit:
        raise
    except InputError as error:
        raise UnreadableImage(f"Cannot read {path}: {error}") from error
    except UserError, MemoryError:  # neither a signal nor a lack of memory is the file's fault
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"Pixels in {path}: over the limit of {limits.FILE_PIXELS:,}. {_CURE}") from error
    except UnidentifiedImageError as error:
        raise UnreadableImage(f"Cannot read {path}: it is damaged or not an image") from error
    except Exception as error:  # decoders raise many types on damaged files
        raise UnreadableImage(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def upright_size(image: Image.Image) -> tuple[int, int]:
    """Returns the height and width that an undecoded image will have once it is turned upright."""
    sideways = "exif" in image.info and _orientation(image) in (5, 6, 7, 8)
    return (image.width, image.height) if sideways else (image.height, image.width)


def _orientation(image: Image.Image) -> int | None:
    """Returns the EXIF orientation. A damaged EXIF block has none, and leaves the pixels readable."""
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except SyntaxError, ValueError, struct.error:
        return None


def is_animated(image: Image.Image) -> bool:
    """Tells whether a file has several frames."""
    return image.format != "MPO" and getattr(image, "is_animated", False)  # a phone's JPEG holds a preview
