"""What the user may choose about a data set."""

import math
from dataclasses import dataclass

from hpcnas.data import limits


@dataclass(frozen=True)
class DataOptions:
    image_size: tuple[int, int] | None = None
    """Height and width that every image is resized to. Default: their own, shrunk if large."""
    val_size: int | None = None
    """Number of validation images. Default: the data's own split, else a tenth up to 5,000."""
    train_size: int | None = None
    """Use only this many training images."""
    split_seed: int = 0

    def __post_init__(self) -> None:
        if self.image_size:
            pixels = math.prod(self.image_size)
            limits.check(pixels, limits.IMAGE_PIXELS, "Pixels in the image size", "Ask for less.")
