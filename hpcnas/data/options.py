"""Defines what the user may choose about a data set."""

import math
from dataclasses import dataclass
from typing import Literal

from hpcnas.data import limits

DEFAULT_PIXELS = 96 * 96  # larger images are shrunk, since a search trains hundreds of networks
BACKBONE_PIXELS = 224 * 224  # on which most pretrained networks were trained


@dataclass(frozen=True)
class DataOptions:
    """Says how a data set is decoded and split."""

    image_size: tuple[int, int] | None = None
    """Height and width that every image is resized to. Default: their own, shrunk if large."""
    val_size: int | None = None
    """Number of validation images. Default: the data's own split, else a tenth up to 5,000."""
    train_size: int | None = None
    """Use only this many training images."""
    split_seed: int = 0
    test_size: int | None = None
    """Number of test images. Default: the data's own split, else a tenth up to 10,000."""
    channel_axis: Literal["first", "last"] | None = None
    """Where an array of images has its channels. Default: told from its shape."""
    trained_on: str | None = None
    """A saved model's record of its training images, which must stay out of the splits that are drawn."""
    format: int = 2
    """A run of format 1 is continued on images that are labelled, decoded and split as they were for it."""
    high_resolution: bool = False
    """Whether large images keep as many pixels as pretrained networks take."""

    def __post_init__(self) -> None:
        if self.image_size:
            pixels = math.prod(self.image_size)
            limits.check(pixels, limits.IMAGE_PIXELS, "Pixels in the image size", "Ask for less.")
