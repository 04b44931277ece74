"""What every space shares: size limits, the two-part genome, crossover and the three mutations."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from random import Random
from typing import NamedTuple, TypeVar

from hpcnas.architecture.layers import Dense, Layer, Shape
from hpcnas.architecture.network import MAX_LAYERS, MAX_PARAMS, Architecture, Cost, Learning, Task
from hpcnas.errors import InputError
from hpcnas.spaces.choices import Choices
from hpcnas.spaces.features import features_of

Part = TypeVar("Part", bound=Layer | Learning)


class Limits(NamedTuple):
    params: float | None = None
    flops: float | None = None
    layers: int | None = None  # the output layer counts
    choices: Choices | None = None  # of the default space


class Prefix(NamedTuple):
    """The first layers of a network that is being built one layer at a time."""

    layers: tuple[Layer, ...]
    shape: Shape
    cost: Cost


class Space(ABC):
    """A genome has two parts: the layers that work on feature maps, then the dense ones.

    `sample`, `mutate` and `crossover` may give an architecture that `admits` then rejects.
    """

    default_layers = MAX_LAYERS
    sizable = False  # whether its networks grow to fill the limit on FLOPs, so that a planner may choose it
    takes_choices = False  # whether it reads `limits.choices`
    learning_rates: tuple[float, ...] = ()  # if any, every architecture carries one as its learning rate
    vocabulary: tuple[Layer, ...]  # what a network that is built layer by layer chooses from

    def __init__(self, task: Task, limits: Limits = Limits()) -> None:  # noqa: B008
        self.task = task
        self.max_layers = limits.layers or self.default_layers
        self.max_params = min(limits.params or MAX_PARAMS, MAX_PARAMS)
        self.max_flops = limits.flops or math.inf
        self.start = Prefix((), task.shape, Cost(0, 0))

    @abstractmethod
    def sample(self, random: Random) -> Architecture: ...

    @abstractmethod
    def random_layer(self, dense: bool, random: Random) -> Layer:
        """A layer for the dense part, or for the part before it."""

    @abstractmethod
    def alter(self, layer: Layer, random: Random) -> Layer:
        """The layer with one of its settings drawn again."""

    @abstractmethod
    def may_follow(self, prefix: Prefix, layer: Layer) -> bool:
        """The space's placement rules."""

    @abstractmethod
    def is_whole(self, prefix: Prefix) -> bool:
        """Whether the space's rules let the output layer come next."""

    def starting_networks(self) -> list[Architecture]:
        """A few admitted networks that are good on most data, the safest first."""
        return []

    def baseline(self) -> Architecture | None:
        """Returns a plain network within the limits, which the winner is compared with."""
        return None

    def cost(self, architecture: Architecture) -> Cost:
        return architecture.cost(self.task)

    def features(self, architecture: Architecture) -> Sequence[float]:
        """Equally many numbers for any network that fits the images; alike for networks that score alike."""
        return features_of(architecture, self.task)

    def canonical(self, architecture: Architecture) -> Architecture:
        """The one way in which the space writes this network."""
        return architecture

    def extend(self, prefix: Prefix, layer: Layer) -> Prefix | None:
        """The prefix with one more layer, or None if that breaks a rule or a limit."""
        if len(prefix.layers) + 2 > self.max_layers or not self.may_follow(prefix, layer):
            return None
        return self._within_limits(prefix, layer)

    def may_end(self, prefix: Prefix) -> bool:
        return self.is_whole(prefix) and self._within_limits(prefix, Dense(self.task.classes)) is not None

    def admits(self, architecture: Architecture) -> bool:
        prefix = self.start
        for layer in architecture.layers:
            if (longer := self.extend(prefix, layer)) is None:
                return False
            prefix = longer
        return self.may_end(prefix)

    def crossover(self, first: Architecture, second: Architecture, random: Random) -> Architecture:
        """One-point crossover, each part being cut separately."""
        layers: list[Layer] = []
        for head, tail in zip(_parts(first), _parts(second), strict=True):
            layers += head[: random.randint(min(1, len(head)), len(head))]
            layers += tail[random.randint(min(1, len(tail)), len(tail)) :]
        return Architecture(tuple(layers), random.choice([first, second]).learning)

    def mutate(self, architecture: Architecture, random: Random) -> Architecture:
        """Changes a layer (half of the time), adds one or deletes one. The rate changes like a layer."""
        layers = list(architecture.layers)
        kind = random.choices(["change", "add", "delete"], [2, 1, 1])[0] if layers else "add"
        if kind == "add":
            position, features = random.randint(0, len(layers)), len(_parts(architecture)[0])
            dense = position > features or (position == features and random.random() < 0.5)
            layers.insert(position, self.random_layer(dense, random))
        elif kind == "delete":
            del layers[random.randrange(len(layers))]
        elif (position := random.randrange(len(layers) + bool(self.learning_rates))) < len(layers):
            layers[position] = self.alter(layers[position], random)
        else:
            return replace(architecture, learning=Learning(lr=random.choice(self.learning_rates)))
        return replace(architecture, layers=tuple(layers))

    def _within_limits(self, prefix: Prefix, layer: Layer) -> Prefix | None:
        if (step := _step(layer, prefix.shape)) is None:
            return None
        shape, params, flops = step
        cost = Cost(prefix.cost.params + params, prefix.cost.flops + flops)
        if cost.params > self.max_params or cost.flops > self.max_flops:
            return None
        return Prefix((*prefix.layers, layer), shape, cost)


def redraw(part: Part, choices: Mapping[str, Sequence], random: Random) -> Part:
    """The part with one of those settings that it has drawn again from `choices`."""
    settings = vars(part)
    names = [name for name in choices if name in settings]
    if not names:
        return part
    name = random.choice(names)
    return replace(part, **{name: random.choice(choices[name])})


@lru_cache(maxsize=1 << 16)
def _step(layer: Layer, shape: Shape) -> tuple[Shape, int, int] | None:
    try:
        return layer.output(shape), layer.params(shape), layer.flops(shape)
    except InputError:
        return None


def _parts(architecture: Architecture) -> tuple[tuple[Layer, ...], tuple[Layer, ...]]:
    layers = architecture.layers
    cut = next((place for place, layer in enumerate(layers) if isinstance(layer, Dense)), len(layers))
    return layers[:cut], layers[cut:]
