"""How networks are trained: the default recipe and each paper's."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from hpcnas.architecture import Learning
from hpcnas.training.metric_names import Metric

Optimiser = Literal["muon", "adam", "rmsprop"]

WARM_UP = 0.05
_USUAL_EPOCHS = 10
_LEAST_FULL_STEPS = 300
MUON_MOMENTUM = 0.95
MUON_RMS = 0.2  # of an update: Adam's typical size, so that one rate serves both


@dataclass(frozen=True)
class Recipe:
    optimiser: Optimiser
    lr: float
    batch: int
    epochs: float | None  # of a full training; None leaves it to the budget
    search_epochs: float | None  # of a candidate; None leaves it to the budget
    decay: bool = False  # warm the learning rate up, then lower it linearly to zero
    wd: float = 0.0  # decoupled weight decay, on kernels only
    importance: bool = False  # whether a full training skips some of the images that it has learnt
    smoothing: float = 0.0
    initialiser: Literal["glorot", "pytorch"] = "glorot"  # of kernels
    flip: float = 0.0
    vflip: float = 0.0
    shift: int = 0
    warp: float = 0.0
    cutout: int = 0
    mixup: float = 0.0
    tta: int = 1
    standardise: bool = True  # by channel; otherwise pixels run from 0 to 1
    folds: int = 1  # above 1, fitness is the mean over that many cross-validation folds
    metric: Metric = "accuracy"  # with any other, the loss is weighted so that all classes count alike
    val_size: int | None = None
    train_on_val: bool = False  # the train command then uses the validation images too

    def overridden(self, learning: Learning) -> Recipe:
        return replace(self, **learning.chosen())

    def augmented_only_by(self, learning: Learning) -> Recipe:
        """Returns the recipe with its own augmentations off, and the settings of `learning` applied."""
        return replace(self, flip=0, vflip=0, shift=0, warp=0, cutout=0, mixup=0).overridden(learning)

    def zoomed(self, zoom: float) -> Recipe:
        """Returns the recipe for images whose side is `zoom` times as long."""
        return replace(self, shift=math.ceil(self.shift * zoom), cutout=math.ceil(self.cutout * zoom))

    def steps(self, epochs: float, images: int) -> int:
        return max(1, math.ceil(epochs * images / self.batch))

    def full_epochs(self, images: int) -> float:
        """Returns a full training's epochs without a time budget. Few images need more of them."""
        return self.epochs or max(_USUAL_EPOCHS, _LEAST_FULL_STEPS * self.batch / images)

    def learning_rate(self, progress: float, steps: int) -> float:
        """Returns the learning rate at a share of the way through a training of at most this many steps."""
        if not self.decay:
            return self.lr
        return self.lr * min((progress + 1 / steps) / WARM_UP, (1 - progress) / (1 - WARM_UP), 1)


RECIPES = {
    "default": Recipe(
        "muon",
        1e-2,
        128,
        None,
        None,
        decay=True,
        wd=0.3,
        importance=True,
        smoothing=0.1,
        initialiser="pytorch",
    ),
    "metabuilder": Recipe("adam", 1e-3, 16, epochs=10, search_epochs=1, val_size=1000),
    "async-evolution": Recipe(
        "rmsprop", 1e-3, 128, epochs=10, search_epochs=10, standardise=False, folds=3, train_on_val=True
    ),
}
