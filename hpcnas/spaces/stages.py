"""The shapes of network that the default space starts from: stages that each halve the map and widen it."""

from collections.abc import Iterator
from random import Random
from typing import NamedTuple

from hpcnas.architecture.layers import ConvBn, Dense, Dropout, GlobalPool, Layer, Residual, Shape

STRIDE_ABOVE = 48  # the side from which a convolution may skip pixels
_RESIDUAL = 3  # a stage this deep has two of its convolutions in a residual block


class Design(NamedTuple):
    """A network, but for its width."""

    depths: tuple[int, ...]  # convolutions in each of the last stages; earlier stages have one
    growth: float  # of the width from one stage to the next
    head: tuple[Layer, ...] = ()

    def layers(self, shape: Shape, last_width: float) -> list[Layer]:
        """Widths are as they come: the space rounds them."""
        reductions = list(_reductions(shape))
        depths = ((1,) * len(reductions) + self.depths)[-len(reductions) :]
        layers: list[Layer] = []
        for stage, (depth, (stride, pool)) in enumerate(zip(depths, reductions, strict=True)):
            width = round(last_width / self.growth ** (len(depths) - 1 - stage))
            if not layers:  # only the first convolution has few enough channels to be cheap on the full map
                layers += [ConvBn(width, stride=stride, pool=pool if depth == 1 else 1)]
                layers += [ConvBn(width, pool=pool)] * (depth > 1)
            else:
                layers += [Residual()] if depth == _RESIDUAL else [ConvBn(width)] * (depth - 1)
                layers += [ConvBn(width, pool=pool)]
        return [*layers, *self.head]


_GAP, _DROP = (GlobalPool(),), (Dropout(0.1),)
# The safest first. The last ones spend more FLOPs on a parameter, for when parameters are what is limited.
SOUND = (
    Design((2, 2), 1.6, _DROP),
    Design((2, 3), 1.6, _DROP),
    Design((1, 2), 1.8, _DROP),
    Design((2, 2), 1.4, _GAP),
    Design((3, 3), 1.3, _GAP),
    Design((2, 2, 2), 1.5, _GAP),
    Design((2, 3, 3), 1.25, _GAP),
)
BASELINE = Design((2, 1), 1.7, (Dense(128),))


def random_design(random: Random) -> Design:
    """Extra layers cost least on small maps."""
    depths = [random.choices((1, 2, 3), weights)[0] for weights in ((8, 1, 0), (5, 4, 1), (2, 5, 3))]
    head = random.choice([(), _GAP, (Dense(128),), (Dropout(0.2),)])
    return Design(tuple(depths), random.choice((1.25, 1.5, 1.75, 2.0)), head)


def _reductions(shape: Shape) -> Iterator[tuple[int, int]]:
    """Each stage's stride and pool. There are two stages at least."""
    (short, long), count = sorted(shape[:2]), 0
    while count < 2 or (short > 1 and short * long > 24):
        stride = 2 if short > STRIDE_ABOVE and not count else 1
        pool = 2 if short >= 2 * stride else 1
        yield stride, pool
        short, long, count = -(-short // stride) // pool, -(-long // stride) // pool, count + 1
