"""The space of Ilagan, Manjunath and Yerneni, "Metabuilder" (2018): its Table 1 and placement rules."""

from collections.abc import Sequence
from itertools import product
from random import Random

from hpcnas.architecture import Architecture
from hpcnas.architecture.block import redraw
from hpcnas.architecture.blocks import AvgPool, BatchNorm, Block, Conv, Dense, Flatten, MaxPool, Pool
from hpcnas.spaces.space import Prefix, Space

_CHOICES: dict[str, Sequence] = {
    "filters": (1, 8, 16, 32, 64),
    "k": (3, 5, 7),
    "stride": (1, 2, 3),
    "size": (2, 5, 7),
    "units": (25, 50, 75, 100),
}
_FEATURES = (
    *(Conv(*settings) for settings in product(_CHOICES["filters"], _CHOICES["k"], _CHOICES["stride"])),
    *(
        kind(size, stride, "same")
        for kind, size, stride in product((MaxPool, AvgPool), _CHOICES["size"], _CHOICES["stride"])
    ),
    BatchNorm(),
)
_DENSE = tuple(map(Dense, _CHOICES["units"]))


class MetabuilderSpace(Space):
    default_layers = 8
    learning_rates = tuple(float(f"1e-{exponent}") for exponent in range(1, 11))
    vocabulary = (*_FEATURES, Flatten(), *_DENSE)

    def sample(self, random: Random) -> Architecture:
        """Acts as the paper's random agent: every legal action is equally likely, the output layer too."""
        prefix = self.start
        while True:
            longer = self.extensions(prefix)
            choice = random.randrange(max(1, len(longer) + self.may_end(prefix)))
            if choice == len(longer):
                return Architecture(prefix.layers, self.random_learning(random))
            prefix = longer[choice]

    def random_layer(self, in_head: bool, random: Random) -> Block:
        """Draws a kind of layer and then its settings, so that batch norm is as likely as a convolution."""
        kind = Dense if in_head else random.choice((Conv, MaxPool, AvgPool, BatchNorm))
        return random.choice([layer for layer in self.vocabulary if type(layer) is kind])

    def alter(self, layer: Block, random: Random) -> Block:
        return redraw(layer, _CHOICES, random)

    def may_follow(self, prefix: Prefix, layer: Block) -> bool:
        if not prefix.layers:
            return isinstance(layer, Conv)
        if self.is_whole(prefix) or isinstance(layer, Dense):
            return self.is_whole(prefix) and isinstance(layer, Dense)
        if len(prefix.layers) + 2 == self.max_layers:  # room for just flatten and the output layer
            return isinstance(layer, Flatten)
        repeated = any(
            isinstance(prefix.layers[-1], kind) and isinstance(layer, kind) for kind in (Pool, BatchNorm)
        )
        return not repeated and isinstance(layer, Conv | Pool | BatchNorm | Flatten)

    def is_whole(self, prefix: Prefix) -> bool:
        return len(prefix.shape) == 1
