"""The learning settings that an architecture's text can carry beside its layers."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from hpcnas.architecture.genes import Gene
from hpcnas.architecture.geometry import MAX_WINDOW

LEARNING_GENES = {
    "lr": Gene(1e-30, 1e30, kind=float),
    "wd": Gene(0, 1000, kind=float),
    "flip": Gene(0, 1, kind=float),
    "vflip": Gene(0, 1, kind=float),
    "shift": Gene(0, MAX_WINDOW, kind=int),
    "warp": Gene(0, 0.5, kind=float),
    "cutout": Gene(0, MAX_WINDOW, kind=int),
    "mixup": Gene(0, 10, kind=float),
    "tta": Gene(1, 2, kind=int),
}


@dataclass(frozen=True)
class Learning:
    """Holds an architecture's own training settings, which override the recipe's. None keeps the recipe's."""

    lr: float | None = None  # learning rate
    wd: float | None = None  # weight decay
    flip: float | None = None  # chance of a horizontal flip
    vflip: float | None = None  # chance of a vertical flip
    shift: int | None = None  # largest random translation, in pixels
    warp: float | None = None  # largest random rotation, in radians, and scaling of either side, as a share
    cutout: int | None = None  # side of a random square that is erased, in pixels
    mixup: float | None = None  # alpha of the beta distribution by which two images and labels are blended
    tta: int | None = None  # test-time augmentation: 2 averages the logits of an image and of its flip

    def chosen(self) -> dict[str, Any]:
        """Returns the settings that are not left to the recipe."""
        return {word: value for word, value in vars(self).items() if value is not None}

    def __str__(self) -> str:
        return " ".join(f"{word}({_number(word, value)})" for word, value in self.chosen().items())


def _number(word: str, value: float) -> str:
    """Returns the shortest text that reads back as the same value. Learning rates look like 1e-3."""
    exact = Decimal(repr(value)).normalize()
    return f"{exact:e}" if 0 < value < (1 if word == "lr" else 0.01) else f"{exact:f}"
