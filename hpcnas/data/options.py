"""What the user may choose about a data set."""

from dataclasses import dataclass

from hpcnas.data import limits
from hpcnas.errors import InputError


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
        if self.image_size is not None:
            if len(self.image_size) != 2 or min(self.image_size) < 1:
                raise InputError(
                    f"The image size must be a positive height and width, not {self.image_size}."
                )
            height, width = map(int, self.image_size)
            limits.check(height * width, limits.IMAGE_PIXELS, "Pixels in the image size", "Ask for less.")
            object.__setattr__(self, "image_size", (height, width))
        if not 0 <= self.split_seed < 2**32:
            raise InputError(f"The split seed must be from 0 to {2**32 - 1}, not {self.split_seed}.")
