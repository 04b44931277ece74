"""The space of Vidnerová, "Asynchronous Evolution of Convolutional Networks" (ITAT 2018)."""

from collections.abc import Sequence
from itertools import product
from random import Random

from hpcnas.architecture import Architecture
from hpcnas.architecture.activations import ActivationName
from hpcnas.architecture.block import redraw
from hpcnas.architecture.blocks import Block, Conv, Dense, MaxPool
from hpcnas.spaces.space import Prefix, Space

_ACTIVATIONS: tuple[ActivationName, ...] = ("relu", "tanh", "sigmoid", "hard_sigmoid", "linear")
_CHOICES: dict[str, Sequence] = {
    "filters": range(10, 51),
    "k": range(2, 6),
    "size": (2, 3),
    "units": range(10, 301),
    "dropout": (0.0, 0.2, 0.3, 0.4),
    "act": _ACTIVATIONS,
}


class EvolutionSpace(Space):
    # The full ranges make 6,600 layers: an agent that scores every action gets a coarser grid.
    vocabulary = (
        *(Conv(filters, k, act=act) for filters, k, act in product((10, 30, 50), (2, 3, 5), _ACTIVATIONS)),
        *map(MaxPool, _CHOICES["size"]),
        *(Dense(*settings) for settings in product((10, 100, 300), _ACTIVATIONS, (0.0, 0.3))),
    )

    def sample(self, random: Random) -> Architecture:
        parts = [in_head for in_head in (False, True) for _ in range(random.randint(1, 3))]
        return Architecture(tuple(self.random_layer(in_head, random) for in_head in parts))

    def random_layer(self, in_head: bool, random: Random) -> Block:
        drawn = {name: random.choice(choices) for name, choices in _CHOICES.items()}
        if in_head:
            return Dense(drawn["units"], drawn["act"], drawn["dropout"])
        if random.random() < 0.7:
            return Conv(drawn["filters"], drawn["k"], act=drawn["act"])
        return MaxPool(drawn["size"])

    def alter(self, layer: Block, random: Random) -> Block:
        if isinstance(layer, MaxPool):
            return MaxPool(random.choice(_CHOICES["size"]))
        return redraw(layer, _CHOICES, random)

    def canonical(self, architecture: Architecture) -> Architecture:
        """Leaves out each pool that is larger than its map."""
        side, kept = min(self.task.shape[:2]), []
        for place, layer in enumerate(architecture.layers):
            if isinstance(layer, MaxPool):
                if layer.size > side:
                    continue
                side //= layer.size
            kept.append((place, layer))
        return architecture if len(kept) == len(architecture.layers) else architecture.child(kept)

    def may_follow(self, prefix: Prefix, layer: Block) -> bool:
        return isinstance(layer, Conv | MaxPool) or (isinstance(layer, Dense) and bool(prefix.layers))

    def is_whole(self, prefix: Prefix) -> bool:
        return len(prefix.shape) == 1
