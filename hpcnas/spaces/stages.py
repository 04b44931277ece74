"""The shapes of network that the default space starts from: stages that each halve the map and widen it."""

import math
from collections.abc import Iterator
from random import Random
from typing import NamedTuple

from hpcnas.architecture import Shape
from hpcnas.architecture.blocks import Block, ConvBn, Dense, Dropout, GlobalAvgPool, Residual, Resize
from hpcnas.architecture.geometry import MAX_WINDOW

STRIDE_ABOVE = 48  # the side from which the first convolution skips pixels
_LAST_MAP = 24  # stages are added until the map has at most this many pixels
_LAST_AVERAGED_MAP = 49  # likewise in a ResNet, whose head has no weights for each pixel; 7x7 is usual
_LEAST_RESOLUTION = 16  # pixels
_MOST_WIDENINGS = 3  # in a ResNet; any earlier stages are equally wide
_LARGE, _WIDEST = 224, 512  # filters in a ResNet's last stage; guesses from ResNet-9 and ResNet-18
_MOST_BLOCKS, _MOST_A_STAGE = 16, 4  # residual ones; ResNet-34 has as many
_RESIDUAL = 3  # a stage this deep has two of its convolutions in a residual block


class Design(NamedTuple):
    """Describes a network whose width is still open."""

    depths: tuple[int, ...]  # convolutions in each of the last stages; earlier stages have one
    growth: float  # of the width from one stage to the next
    head: tuple[Block, ...] = ()

    def layers(self, shape: Shape, last_width: float) -> list[Block]:
        """Returns the layers for images of this shape. The space rounds their widths afterwards."""
        reductions = list(_reductions(shape))
        depths = ((1,) * len(reductions) + self.depths)[-len(reductions) :]
        layers: list[Block] = []
        for stage, (depth, (stride, pool, _)) in enumerate(zip(depths, reductions, strict=True)):
            width = round(last_width / self.growth ** (len(depths) - 1 - stage))
            if not layers:  # only the first convolution has few enough channels to be cheap on the full map
                layers += [ConvBn(width, stride=stride, pool=pool if depth == 1 else 1)]
                layers += [ConvBn(width, pool=pool)] * (depth > 1)
            else:
                layers += [Residual()] if depth == _RESIDUAL else [ConvBn(width)] * (depth - 1)
                layers += [ConvBn(width, stride=stride, pool=pool)]
        has_nothing_to_average = self.head == _GAP and reductions[-1].pixels == 1
        return layers if has_nothing_to_average else [*layers, *self.head]


class ResNetDesign(NamedTuple):
    """Describes a network like ResNet-9 (Page, 2018): a stage pools first, and then refines the small map."""

    depths: tuple[int, ...] = (1, 1)  # residual blocks in each of the last stages; earlier stages have none
    growth: float = 1.9

    def layers(self, shape: Shape, last_width: float) -> list[Block]:
        """Large networks grow by work on the largest maps, then by depth, then by wider early stages."""
        reductions = list(_reductions(shape, _LAST_AVERAGED_MAP))
        is_large, most = last_width >= _LARGE, min(_MOST_BLOCKS // len(reductions), _MOST_A_STAGE) - 1
        deepening = max(min(int(2 * math.log2(last_width / _WIDEST)), most), 0)
        last_width = max(min(last_width, _WIDEST), last_width / 2 ** ((most + 1) / 2))
        depths = ((int(is_large),) * len(reductions) + self.depths)[-len(reductions) :]
        layers: list[Block] = []
        for stage, (depth, (stride, pool, _)) in enumerate(zip(depths, reductions, strict=True)):
            widenings = min(len(depths) - 1 - stage, _MOST_WIDENINGS)
            width = round(min(last_width / self.growth**widenings, _WIDEST))
            if is_large and not layers:
                layers += [ConvBn(width // 2, stride=stride), ConvBn(width, pool=pool)]
            else:
                layers += [ConvBn(width, stride=stride, pool=pool)]
            layers += [Residual()] * (depth + deepening)
        return [*layers, *_GAP * (reductions[-1].pixels > 1)]


_GAP, _DROPOUT = (GlobalAvgPool(),), (Dropout(0.1),)
FLATTENING = Design((2, 2), 1.6, _DROPOUT)  # its head knows where in the image a feature lies
# The safest first. The last ones spend more FLOPs on a parameter, for when parameters are what is limited.
STARTING_DESIGNS: tuple[Design | ResNetDesign, ...] = (
    ResNetDesign(),
    ResNetDesign((1, 2, 1), 1.6),
    Design((2, 3), 1.6, _DROPOUT),
    Design((1, 2), 1.8, _DROPOUT),
    Design((2, 2), 1.4, _GAP),
    Design((2, 2, 2), 1.5, _GAP),
    Design((2, 3, 3), 1.25, _GAP),
)


def random_design(random: Random) -> Design:
    """Draws a design. Its later stages tend to be deeper, since layers cost least on small maps."""
    depths = [random.choices((1, 2, 3), weights)[0] for weights in ((8, 1, 0), (5, 4, 1), (2, 5, 3))]
    head = random.choice([(), _GAP, (Dense(128),), (Dropout(0.2),)])
    return Design(tuple(depths), random.choice((1.25, 1.5, 1.75, 2.0)), head)


class _Reduction(NamedTuple):
    stride: int
    pool: int
    pixels: int  # of the map that the stage leaves


def _reductions(shape: Shape, last_map: int = _LAST_MAP) -> Iterator[_Reduction]:
    """Yields how each stage shrinks the map. There are two stages at least."""
    (short, long), count = sorted(shape[:2]), 0
    while count < 2 or short * long > last_map:
        # No pooling window fits a map that is one pixel thin, such as a signal, so a stride shortens it.
        is_signal = short == 1 and long > _LAST_MAP
        stride = 2 if is_signal or (short > STRIDE_ABOVE and not count) else 1
        pool = 2 if short >= 2 * stride else 1
        short, long, count = -(-short // stride) // pool, -(-long // stride) // pool, count + 1
        yield _Reduction(stride, pool, short * long)


def resizings(shape: Shape, resolutions: tuple[int, ...]) -> list[tuple[Resize, ...]]:
    """Lists the layers that begin a network at each resolution. The images' own needs none."""
    longer = max(shape[:2])
    smaller = (side for side in (longer * 2 // 3, longer // 2) if side >= _LEAST_RESOLUTION)
    return [
        (Resize(*(max(round(side * resolution / longer), 1) for side in shape[:2])),) * (resolution != longer)
        for resolution in resolutions or (longer, *(side for side in smaller if side <= MAX_WINDOW))
    ]


def uses_strides(shape: Shape) -> bool:
    """Tells whether networks for images of this shape have convolutions that skip pixels."""
    return any(reduction.stride > 1 for reduction in _reductions(shape))
