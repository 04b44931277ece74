"""A whole architecture, and what it costs on a given task."""

import math
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

from hpcnas.architecture.layers import Dense, Layer, Shape
from hpcnas.errors import InputError

MAX_LAYERS = 200
MAX_PARAMS = 1_000_000_000
MAX_ACTIVATIONS = 250_000_000  # of one image in one layer


class Task(NamedTuple):
    shape: Shape  # of an image: height, width, channels
    classes: int


class Cost(NamedTuple):
    params: int
    flops: int


class Placed(NamedTuple):
    """A layer with the shapes that enter and leave it."""

    layer: Layer
    input: Shape
    output: Shape

    @property
    def cost(self) -> Cost:
        return Cost(self.layer.params(self.input), self.layer.flops(self.input))


@dataclass(frozen=True)
class Learning:
    """Settings that travel with the layers and override the recipe's. None leaves the recipe's."""

    lr: float | None = None
    wd: float | None = None
    flip: float | None = None  # chance of mirroring an image left to right
    shift: int | None = None  # largest random displacement, in pixels
    warp: float | None = None  # largest random turn, in radians, and stretch of either side, as a share
    cutout: int | None = None  # side of a random square that is blanked, in pixels

    def chosen(self) -> dict[str, Any]:
        return {word: value for word, value in vars(self).items() if value is not None}

    def __str__(self) -> str:
        return " ".join(f"{word}({_number(word, value)})" for word, value in self.chosen().items())


def _number(word: str, value: float) -> str:
    """The shortest text that reads back as the same value; rates are written as in 1e-3."""
    exact = Decimal(repr(value)).normalize()
    return f"{exact:e}" if 0 < value < (1 if word == "lr" else 0.01) else f"{exact:f}"


@dataclass(frozen=True)
class Architecture:
    layers: tuple[Layer, ...]
    learning: Learning = field(default_factory=Learning)

    def __str__(self) -> str:
        return " ".join([*map(str, self.layers), str(self.learning)]).strip()

    def place(self, task: Task) -> list[Placed]:
        """Every layer with its shapes, the implied output layer last. Raises if one does not fit."""
        if len(self.layers) > MAX_LAYERS:
            raise InputError(f"the architecture has {len(self.layers)} layers; the limit is {MAX_LAYERS}")
        placed, shape = [], task.shape
        for number, layer in enumerate([*self.layers, Dense(task.classes, act="linear")], 1):
            try:
                output = layer.output(shape)
            except InputError as error:
                raise InputError(f"layer {number}, {layer}, does not fit: {error}") from None
            if math.prod(output) > MAX_ACTIVATIONS:
                raise InputError(f"layer {number}, {layer}, gives over {MAX_ACTIVATIONS:,} values an image")
            placed.append(Placed(layer, shape, output))
            shape = output
        return placed

    def cost(self, task: Task) -> Cost:
        total = Cost(*map(sum, zip(*(placed.cost for placed in self.place(task)), strict=True)))
        if total.params > MAX_PARAMS:
            raise InputError(f"the architecture has {total.params:,} parameters; the limit is {MAX_PARAMS:,}")
        return total
