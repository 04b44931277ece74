"""A whole architecture, what it costs on a given task, and which architecture it came from."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, Protocol

from hpcnas.architecture.block import Block
from hpcnas.architecture.blocks import Dense
from hpcnas.architecture.geometry import Shape
from hpcnas.architecture.learning import Learning
from hpcnas.errors import InputError

MAX_LAYERS = 200
MAX_PARAMS = 1_000_000_000
MAX_ACTIVATIONS = 250_000_000  # of one image in one layer


class Labelled(Protocol):
    """Anything that knows its images' shape and their classes, such as a data set."""

    @property
    def shape(self) -> Shape: ...

    @property
    def class_names(self) -> Sequence[str]: ...


class Task(NamedTuple):
    shape: Shape  # of an image: height, width, channels
    classes: int

    @classmethod
    def of(cls, data: Labelled) -> Task:
        return cls(data.shape, len(data.class_names))


class Cost(NamedTuple):
    params: int
    flops: int


class Placed(NamedTuple):
    """A layer with the shapes that enter and leave it."""

    layer: Block
    input: Shape
    output: Shape

    @property
    def cost(self) -> Cost:
        return _cost(self.layer, self.input)


class Origin(NamedTuple):
    """Says how a mutation or a crossover made an architecture, layer by layer."""

    parent: Architecture
    sources: tuple[int | None, ...]  # for each layer, the parent's layer that it came from; None if it is new

    def earlier(self) -> Origin | None:
        """Returns the same relation to the parent's own parent, if it has one."""
        if not (before := self.parent.origin):
            return None
        return Origin(before.parent, tuple(None if at is None else before.sources[at] for at in self.sources))


@dataclass(frozen=True)
class Architecture:
    """A chain of layers, with its learning settings. The output layer is implied."""

    layers: tuple[Block, ...]
    learning: Learning = field(default_factory=Learning)
    origin: Origin | None = field(default=None, init=False, compare=False, repr=False)  # set by `child`

    def __str__(self) -> str:
        return " ".join([*map(str, self.layers), str(self.learning)]).strip()

    def child(
        self, layers: Iterable[tuple[int | None, Block]], learning: Learning | None = None
    ) -> Architecture:
        """Builds an architecture that remembers this one as its parent.

        Each layer comes with the place of the layer here that it was made from, or with None if it is new.
        """
        pairs = list(layers)
        child = Architecture(tuple(layer for _, layer in pairs), learning or self.learning)
        object.__setattr__(child, "origin", Origin(self, tuple(source for source, _ in pairs)))
        return child

    def named_layers(self, classes: int) -> dict[str, Block]:
        """Returns every layer by the name that its weights carry, the output layer last."""
        named = {str(place): layer for place, layer in enumerate(self.layers)}
        return named | {"output": Dense(classes, act="linear")}

    def place(self, task: Task) -> list[Placed]:
        """Returns every layer with its shapes, the output layer last. Raises if one does not fit."""
        if len(self.layers) > MAX_LAYERS:
            raise InputError(f"the architecture has {len(self.layers)} layers; the limit is {MAX_LAYERS}")
        placed, shape = [], task.shape
        for number, layer in enumerate(self.named_layers(task.classes).values(), 1):
            try:
                output = _output(layer, shape)
            except InputError as error:
                raise InputError(f"layer {number}, {layer}, does not fit: {error}") from None
            if math.prod(output) > MAX_ACTIVATIONS:
                raise InputError(f"layer {number}, {layer}, gives over {MAX_ACTIVATIONS:,} values an image")
            placed.append(Placed(layer, shape, output))
            shape = output
        return placed

    def cost(self, task: Task) -> Cost:
        """Adds up the parameters and one prediction's FLOPs. Raises if there are too many parameters."""
        total = Cost(*map(sum, zip(*(placed.cost for placed in self.place(task)), strict=True)))
        if total.params > MAX_PARAMS:
            raise InputError(f"the architecture has {total.params:,} parameters; the limit is {MAX_PARAMS:,}")
        return total._replace(flops=total.flops * (self.learning.tta or 1))


# A search asks these of the same few layers for every network that it breeds.
@lru_cache(maxsize=1 << 16)
def _output(layer: Block, shape: Shape) -> Shape:
    return layer.output(shape)


@lru_cache(maxsize=1 << 16)
def _cost(layer: Block, shape: Shape) -> Cost:
    return Cost(layer.params(shape), layer.flops(shape))
