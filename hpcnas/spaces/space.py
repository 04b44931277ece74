"""What every space shares: size limits, the two-part genome, crossover and the three mutations."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from random import Random
from typing import Literal, NamedTuple, Protocol

from hpcnas.architecture import Architecture, Cost, Learning, Shape, Task
from hpcnas.architecture.blocks import Block, Dense
from hpcnas.architecture.network import MAX_LAYERS, MAX_PARAMS
from hpcnas.errors import InputError
from hpcnas.spaces.choices import Choices
from hpcnas.spaces.features import extra_features, features_of

_LONGEST_SAMPLE = 12  # layers, in a space that draws from its vocabulary and has no limit of its own
_SAMPLES_FOR_VOCABULARY = 200

ParetoCost = Literal["params", "flops", "latency"]


class Timer(Protocol):
    """Knows the seconds that one image takes on one CPU core."""

    def layer_s(self, layer: Block, shape: Shape) -> float:
        """Estimates a layer's share, quickly. A network's estimate is the sum over its layers."""

    def most_flops(self, seconds: float) -> float:
        """Estimates the FLOPs of the largest network that is this quick."""

    def measure(self, architecture: Architecture) -> float:
        """Times the exported network, which takes a good part of a second."""


class Limits(NamedTuple):
    params: float | None = None
    flops: float | None = None
    layers: int | None = None  # the output layer counts
    choices: Choices | None = None  # of the default space
    latency_s: float | None = None
    pareto_cost: ParetoCost = "params"  # what a front trades accuracy against
    timer: Timer | None = None  # needed if either of the two is about latency

    def is_fast_enough(self, architecture: Architecture) -> bool:
        """Times the network if latency is limited, and tells whether it keeps the limit."""
        return not (self.latency_s and self.timer) or self.timer.measure(architecture) <= self.latency_s


class Prefix(NamedTuple):
    """The first layers of a network that is being built one layer at a time."""

    layers: tuple[Block, ...]
    shape: Shape
    cost: Cost
    latency_s: float = 0.0  # estimated, if it is limited


class Space:
    """Says which architectures a strategy may propose, and how they vary.

    A subclass needs a `vocabulary` or a `sample` method; the rest follows from either. A genome has two
    parts: the layers that work on feature maps, then the head. `sample`, `mutate` and `crossover` may return
    an architecture that `admits` then rejects.
    """

    default_layers = MAX_LAYERS
    sizable = False  # whether its networks grow to fill the limit on FLOPs, so that a planner may choose it
    takes_choices = False  # whether it reads `limits.choices`
    learning_rates: tuple[float, ...] = ()  # if there are any, every architecture carries one

    def __init__(self, task: Task, limits: Limits = Limits()) -> None:  # noqa: B008
        self.task, self.limits = task, limits
        self.max_layers = limits.layers or self.default_layers
        self.max_params = min(limits.params or MAX_PARAMS, MAX_PARAMS)
        self.max_flops = limits.flops or math.inf
        if limits.latency_s and limits.timer:
            self.max_flops = min(self.max_flops, limits.timer.most_flops(limits.latency_s))
        self.start = Prefix((), task.shape, Cost(0, 0))

    @cached_property
    def vocabulary(self) -> Sequence[Block]:
        """The layers that a network is built from. Unless a subclass lists them, samples reveal them."""
        if type(self).sample is Space.sample:
            raise InputError(f"the space {type(self).__name__} needs a `vocabulary` or a `sample` method")
        random = Random(0)
        samples = (self.sample(random) for _ in range(_SAMPLES_FOR_VOCABULARY))
        return tuple(dict.fromkeys(layer for sample in samples for layer in sample.layers))

    def sample(self, random: Random) -> Architecture:
        """Draws a network of a random depth, layer by layer from the vocabulary."""
        prefix, depth = self.start, random.randint(1, max(1, min(self.max_layers - 1, _LONGEST_SAMPLE)))
        while len(prefix.layers) < depth or not self.may_end(prefix):
            if not (longer := self.extensions(prefix)):
                break
            prefix = random.choice(longer)
        return Architecture(prefix.layers, self.random_learning(random))

    def random_learning(self, random: Random) -> Learning:
        """Draws the learning settings of a new network."""
        return Learning(lr=random.choice(self.learning_rates)) if self.learning_rates else Learning()

    def random_layer(self, in_head: bool, random: Random) -> Block:
        """Draws a layer for the head, or for the part before it."""
        return random.choice(
            [layer for layer in self.vocabulary if layer.in_head == in_head] or self.vocabulary
        )

    def alter(self, layer: Block, random: Random) -> Block:
        """Returns another form of the same block."""
        forms = [other for other in self.vocabulary if type(other) is type(layer) and other != layer]
        return random.choice(forms) if forms else self.random_layer(layer.in_head, random)

    def may_follow(self, prefix: Prefix, layer: Block) -> bool:
        """Tells whether the space's rules let this layer come next. Shapes and limits are checked apart."""
        return True

    def is_whole(self, prefix: Prefix) -> bool:
        """Tells whether the space's rules let the output layer come next."""
        return bool(prefix.layers)

    def starting_networks(self) -> list[Architecture]:
        """Lists a few admitted networks that are good on most data, the safest first."""
        return []

    def other_families(self) -> list[Architecture]:
        """Lists the starting networks that differ in kind from the first. They come right after it."""
        return []

    def mutants_of_new_families(
        self, parent: Architecture, known: Iterable[Architecture], random: Random
    ) -> list[Architecture]:
        """Lists one mutant of the parent for each family that none of the known networks belongs to."""
        return []

    def is_of_other_family(self, architecture: Architecture) -> bool:
        """Tells whether a network differs in kind from the first starting network."""
        return False

    def canonical(self, architecture: Architecture) -> Architecture:
        """Returns the one way in which the space writes this network, so that none is trained twice."""
        return architecture

    def cost(self, architecture: Architecture) -> Cost:
        return architecture.cost(self.task)

    def size(self, architecture: Architecture) -> float:
        """Returns what a front trades accuracy against: parameters, FLOPs or estimated latency."""
        if self.limits.pareto_cost == "latency" and (timer := self.limits.timer):
            return sum(timer.layer_s(layer, shape) for layer, shape, _ in architecture.place(self.task))
        return getattr(self.cost(architecture), self.limits.pareto_cost)

    def features(self, architecture: Architecture) -> Sequence[float]:
        """Describes any network that fits the images in equally many numbers, for a surrogate."""
        return features_of(architecture, self.task, self.extra_features)

    @cached_property
    def extra_features(self) -> tuple[str, ...]:
        """The names of the features that this space's blocks have beyond the standard ones."""
        return extra_features(self.vocabulary)

    def extend(self, prefix: Prefix, layer: Block) -> Prefix | None:
        """Returns the prefix with one more layer, or None if that breaks a rule or a limit."""
        if len(prefix.layers) + 2 > self.max_layers or not self.may_follow(prefix, layer):
            return None
        return self._within_limits(prefix, layer)

    def extensions(self, prefix: Prefix) -> list[Prefix]:
        """Lists all that one more layer of the vocabulary can make of the prefix."""
        return [longer for layer in self.vocabulary if (longer := self.extend(prefix, layer))]

    def may_end(self, prefix: Prefix) -> bool:
        """Tells whether the rules and the limits let the output layer come next."""
        return self.is_whole(prefix) and self._within_limits(prefix, Dense(self.task.classes)) is not None

    def admits(self, architecture: Architecture) -> bool:
        """Tells whether the network fits the images, and keeps the space's rules and limits."""
        prefix = self.start
        for layer in architecture.layers:
            if (longer := self.extend(prefix, layer)) is None:
                return False
            prefix = longer
        return self.may_end(prefix)

    def crossover(self, first: Architecture, second: Architecture, random: Random) -> Architecture:
        """Applies one-point crossover to each part separately. `first` counts as the child's parent."""
        layers: list[tuple[int | None, Block]] = []
        for own, other in zip(_parts(first), _parts(second), strict=True):
            layers += own[: random.randint(min(1, len(own)), len(own))]
            layers += [(None, layer) for _, layer in other[random.randint(min(1, len(other)), len(other)) :]]
        return first.child(layers, random.choice([first, second]).learning)

    def mutate(self, architecture: Architecture, random: Random) -> Architecture:
        """Changes a layer (half of the time), adds one or deletes one. The child's `origin` tells which.

        A learning rate is changed as if it were a layer.
        """
        layers: list[tuple[int | None, Block]] = list(enumerate(architecture.layers))
        kind = random.choices(["change", "add", "delete"], [2, 1, 1])[0] if layers else "add"
        if kind == "add":
            place, head = random.randint(0, len(layers)), len(_parts(architecture)[0])
            in_head = place > head or (place == head and random.random() < 0.5)
            layers.insert(place, (None, self.random_layer(in_head, random)))
        elif kind == "delete":
            del layers[random.randrange(len(layers))]
        elif (place := random.randrange(len(layers) + bool(self.learning_rates))) < len(layers):
            layers[place] = place, self.alter(architecture.layers[place], random)
        else:
            return architecture.child(layers, self.random_learning(random))
        return architecture.child(layers)

    def _within_limits(self, prefix: Prefix, layer: Block) -> Prefix | None:
        if (step := _step(layer, prefix.shape)) is None:
            return None
        shape, params, flops = step
        cost = Cost(prefix.cost.params + params, prefix.cost.flops + flops)
        if cost.params > self.max_params or cost.flops > self.max_flops:
            return None
        latency_s, limit_s = prefix.latency_s, self.limits.latency_s
        if limit_s and self.limits.timer:
            latency_s += self.limits.timer.layer_s(layer, prefix.shape)
            if latency_s > limit_s:
                return None
        return Prefix((*prefix.layers, layer), shape, cost, latency_s)


@lru_cache(maxsize=1 << 16)
def _step(layer: Block, shape: Shape) -> tuple[Shape, int, int] | None:
    try:
        return layer.output(shape), layer.params(shape), layer.flops(shape)
    except InputError:
        return None


def _parts(architecture: Architecture) -> tuple[list[tuple[int, Block]], list[tuple[int, Block]]]:
    """Returns the numbered layers before the head, and those of the head."""
    layers = list(enumerate(architecture.layers))
    cut = next((place for place, layer in layers if layer.in_head), len(layers))
    return layers[:cut], layers[cut:]
