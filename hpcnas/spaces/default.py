"""The default space: batch-normalised convolutions, residual blocks, pooling, dropout and dense layers,
with a learning rate, a weight decay and augmentation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import product
from random import Random
from typing import Any

from hpcnas.architecture.layers import ConvBn, Dense, Dropout, GlobalPool, Layer, MaxPool, Residual
from hpcnas.architecture.network import Architecture, Learning, Task
from hpcnas.spaces.choices import Choices, nearest
from hpcnas.spaces.space import Limits, Part, Prefix, Space, redraw
from hpcnas.spaces.stages import BASELINE, STARTING_DESIGNS, Design, random_design, uses_strides

_MOST_FLAT_FEATURES = 4608
_LEARNING_MUTATIONS = 0.25  # of all mutations
_ROOM_TO_WIDEN = 5  # the usual limit is at least this many times the narrowest network
_FILLED = 0.6  # a sound network with less than this share of the largest one's FLOPs is tried later


def usual_flops(task: Task) -> float:
    """Returns the limit on a candidate when no budget suggests another: 41 million for 32x32 images.

    It is higher where even the narrowest network comes near that, as with many channels or huge images.
    """
    by_area = 41e6 * max(math.prod(task.shape[:2]) / 1024, 0.1) ** 0.5 + 2 * 512 * task.classes
    layers = STARTING_DESIGNS[0].layers(task.shape, 1)
    narrowest = [replace(layer, filters=min(Choices().filters)) for layer in layers[:-1]]  # type: ignore[call-arg]
    return max(by_area, _ROOM_TO_WIDEN * Architecture(tuple(narrowest)).cost(task).flops)


class DefaultSpace(Space):
    default_layers = 24
    sizable = True
    takes_choices = True

    def __init__(self, task: Task, limits: Limits = Limits()) -> None:  # noqa: B008
        super().__init__(task, limits._replace(flops=limits.flops or usual_flops(task)))
        self.choices = choices = limits.choices or Choices()
        self._learning = {name: values for name in vars(Learning()) if (values := getattr(choices, name))}
        self._widenings = lru_cache(1024)(self._widen)
        self._rounded: Callable = lru_cache(4096)(self._round)
        self._cost = lru_cache(4096)(self.cost)
        self._rates = tuple(filter(None, choices.dropout))
        strides = (1, 2) if uses_strides(task.shape) else (1,)
        self.vocabulary = (
            *(ConvBn(*settings) for settings in product(choices.filters, choices.k, strides, (1, 2))),
            *(Residual(min(choices.k)), MaxPool(2), GlobalPool(), *map(Dropout, self._rates)),
            *(Dense(units, dropout=rate) for units, rate in product(choices.units, choices.dropout)),
        )

    def starting_networks(self) -> list[Architecture]:
        widest = [each for design in STARTING_DESIGNS if (each := self.widest(design))]
        most = max((self._cost(each).flops for each in widest), default=0)
        return sorted(dict.fromkeys(widest), key=lambda each: self._cost(each).flops < _FILLED * most)

    def baseline(self) -> Architecture | None:
        return self.widest(BASELINE)

    def widest(self, design: Design) -> Architecture | None:
        return next(filter(self.admits, reversed(self._widenings(design))), None)

    def sample(self, random: Random) -> Architecture:
        """A random design, as wide as a random share of the limits allows.

        A few mutations may follow, so that any network of the space can be drawn.
        """
        (chosen, *wider), share = self._widenings(random_design(random)), 2 ** random.uniform(-1.5, 0)
        for widened in wider:
            params, flops = self._cost(widened)
            if flops > share * self.max_flops or params > share**0.5 * self.max_params:
                break
            chosen = widened
        learning = {name: random.choice(values) for name, values in self._learning.items()}
        chosen = replace(chosen, learning=Learning(**learning))
        while random.random() < 0.5:
            mutant = self.canonical(self.mutate(chosen, random))
            chosen = mutant if self.admits(mutant) or not self.admits(chosen) else chosen
        return chosen

    def mutate(self, architecture: Architecture, random: Random) -> Architecture:
        if random.random() < _LEARNING_MUTATIONS:
            return replace(architecture, learning=redraw(architecture.learning, self._learning, random))
        return super().mutate(architecture, random)

    def random_layer(self, dense: bool, random: Random) -> Layer:
        choices = self.choices
        if dense:
            return Dense(random.choice(choices.units), dropout=random.choice(choices.dropout))
        convolution = ConvBn(random.choice(choices.filters), pool=random.choice((1, 1, 2)))
        others = [Residual(), MaxPool(2), GlobalPool(), Dropout(random.choice(self._rates or (0.0,)))]
        return random.choices([convolution, *others], [6, 2, 1, 2, 1])[0]

    def alter(self, layer: Layer, random: Random) -> Layer:
        step, choices = random.choice((-1, 1)), self.choices
        if isinstance(layer, ConvBn) and random.random() < 0.7:
            return replace(layer, filters=nearest(choices.filters, layer.filters, step))
        if isinstance(layer, Dense) and random.random() < 0.5:
            return replace(layer, units=nearest(choices.units, layer.units, step))
        others: dict[str, Sequence] = {"k": choices.k, "pool": (1, 2)}
        others |= dict.fromkeys(("p", "dropout"), choices.dropout)
        return layer if isinstance(layer, Residual) else redraw(layer, others, random)

    def canonical(self, architecture: Architecture) -> Architecture:
        """Each value becomes the nearest choice. A pool moves into its convolution, where it costs less."""
        layers: list[Layer] = []
        for layer in map(self._rounded, architecture.layers):
            if layer == MaxPool(2) and layers and isinstance(last := layers[-1], ConvBn) and last.pool == 1:
                layers[-1] = replace(last, pool=2)
            elif not isinstance(layer, Dropout) or layer.p:
                layers.append(layer)
        return Architecture(tuple(layers), self._rounded(architecture.learning))

    def may_follow(self, prefix: Prefix, layer: Layer) -> bool:
        if not prefix.layers:
            return isinstance(layer, ConvBn)
        last = prefix.layers[-1]
        if isinstance(layer, Dense):
            return self.is_whole(prefix) and sum(isinstance(each, Dense) for each in prefix.layers) < 2
        if isinstance(layer, Dropout):
            return not isinstance(last, Dropout | Dense)
        if isinstance(layer, GlobalPool):
            return math.prod(prefix.shape[:2]) > 1
        if isinstance(layer, MaxPool):
            return not (isinstance(last, ConvBn) and last.pool == 1)
        return isinstance(layer, ConvBn | Residual)

    def is_whole(self, prefix: Prefix) -> bool:
        return bool(prefix.layers) and math.prod(prefix.shape) <= _MOST_FLAT_FEATURES

    def _round(self, part: Part) -> Part:
        allowed = self.choices._asdict() | {"p": self.choices.dropout}
        if isinstance(part, Residual):
            allowed["k"] = (min(self.choices.k),)
        rounded: dict[str, Any] = {
            name: nearest(allowed[name], value)
            if allowed[name] and value is not None
            else next(iter(allowed[name]), None)
            for name, value in vars(part).items()
            if name in allowed
        }
        return replace(part, **rounded)

    def _widen(self, design: Design) -> list[Architecture]:
        """Its narrowest form, admitted or not, then each wider one that is admitted."""
        widths = (min(self.choices.filters) * 1.12**power for power in range(64))
        forms = (self.canonical(Architecture(tuple(design.layers(self.task.shape, each)))) for each in widths)
        found = [next(forms)]
        for form in forms:
            if form != found[-1]:
                if not self.admits(form):
                    break
                found.append(form)
        return found
