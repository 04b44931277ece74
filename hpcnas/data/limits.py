"""Refuses input that is too large at once, before it can fill the memory or the disk."""

import shutil
from pathlib import Path

from hpcnas.errors import InputError

FILE_BYTES = 2**30
FILE_PIXELS = 150_000_000
FILE_DECODED_BYTES = 2**31
IMAGE_PIXELS = 1024 * 1024  # as the network sees it
CHANNELS = 512
CLASSES = 50_000
IMAGES = 20_000_000
DECODED_BYTES = 2**40


class OverLimit(InputError):
    """The input is too large. Unlike a damaged file, it is never just left out of a data set."""


def check(amount: int, limit: int, what: str, cure: str) -> None:
    """Refuses an amount over a limit, with a message that ends in `cure`, the advice on what to do."""
    if amount > limit:
        raise OverLimit(f"{what}: {amount:,} is over the limit of {limit:,}. {cure}")


def check_unpacked(size: int, source: object) -> None:
    """Refuses data that would unpack to more bytes than a data set may have."""
    check(size, DECODED_BYTES, f"Unpacked bytes of {source}", "Use fewer or smaller images.")


def check_room(size: int, file: str) -> None:
    """Refuses decoded images that are too large for the limit, or for the disk that holds the file."""
    check_unpacked(size, "the images")
    if size > (free := shutil.disk_usage(file).free):
        raise InputError(
            f"The images need {size / 1e9:.1f} GB when decoded, but {Path(file).parents[1]} has "
            f"{free / 1e9:.1f} GB free. Set HPCNAS_CACHE to a larger disk, or use a smaller --image-size."
        )
