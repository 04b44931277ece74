"""Describes a network in numbers, for a surrogate.

Each is scaled so that a difference of 1 is a change that usually shows in the accuracy.
"""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache

from hpcnas.architecture import Architecture, Learning, Placed, Task
from hpcnas.architecture.blocks import Block

# The names in `Block.features` that the summaries below cover. Any other name gets a number of its own.
STANDARD_FEATURES = (
    *("conv", "conv filters", "conv kernel", "conv stride"),
    *("maxpool", "maxpool size", "maxpool stride", "avgpool", "avgpool size", "avgpool stride"),
    *("dense", "dense units", "flatten", "bn", "res", "gap", "dropout", "dropout rate"),
    *("leaky_relu", "tanh", "sigmoid", "hard_sigmoid", "linear"),
)
_STAGES = 4  # a stage is the layers between two halvings of the map; the last takes all that remain
_SATURATING = ("tanh", "sigmoid", "hard_sigmoid")
_PRESENCE = 0.6  # the distance between a network that has some kind of block and one that has not


def features_of(architecture: Architecture, task: Task, extra: Sequence[str] = ()) -> list[float]:
    """Describes a network. Raises InputError if it does not fit the images."""
    placed = architecture.place(task)
    params, flops = map(sum, zip(*(layer.cost for layer in placed), strict=True))
    described = [_described(layer) for layer in architecture.layers]
    return [
        math.log(params) / 2,
        math.log(flops) / 1.5,
        *_body(placed, task),
        *_head(placed),
        *_kinds(described),
        *_learning(architecture.learning),
        *(_PRESENCE * sum(layer.get(name, 0) for layer in described) for name in extra),
    ]


def extra_features(blocks: Iterable[Block]) -> tuple[str, ...]:
    """Lists the names of these blocks' features that are not standard ones."""
    return tuple(sorted({name for block in blocks for name in block.features()} - set(STANDARD_FEATURES)))


@lru_cache(maxsize=4096)
def _described(block: Block) -> dict[str, float]:
    return block.features()


def _body(placed: list[Placed], task: Task) -> list[float]:
    """Describes the convolutions: their number, receptive field, and each stage's depth and width."""
    side, field, jump = max(task.shape[:2]), 1, 1
    depths, kernels, widths = [0] * _STAGES, [], []
    stage_widths = [0.0] * _STAGES
    for layer, shape, _ in placed:
        for size, stride, filters in layer.footprints(shape):
            if filters:
                stage = min(jump.bit_length(), _STAGES) - 1
                depths[stage] += 1
                kernels.append(size)
                widths.append(math.log2(filters))
                stage_widths[stage:] = widths[-1:] * (_STAGES - stage)  # later stages inherit it
            field += (size - 1) * jump
            jump *= stride
    return [
        2 * math.log1p(len(kernels)),
        1.5 * math.log(min(field, 2 * side)),  # a field far beyond the image adds nothing
        math.log2(min(jump, side)) / 1.5,
        _mean(kernels) / 2,
        min(widths, default=0) / 2,
        *(0.7 * math.log1p(depth) for depth in depths),
        *(width / 3 for width in stage_widths),
    ]


def _head(placed: list[Placed]) -> list[float]:
    """Describes the head, output layer included: its input, its depth and its narrowest place."""
    inputs = [math.log(math.prod(shape)) for layer, shape, _ in placed if layer.in_head]
    return [inputs[0] / 3, math.log(len(inputs)), min(inputs) / 3]


def _kinds(described: list[dict[str, float]]) -> list[float]:
    """Describes the dropout, the activations, and which kinds of block occur."""
    activated = [layer for layer in described if "conv" in layer or "dense" in layer]
    return [
        2 * (1 - math.prod(1 - layer.get("dropout rate", 0) for layer in described)),
        _mean(any(name in layer for name in _SATURATING) for layer in activated),
        _mean("linear" in layer for layer in activated),
        *(_PRESENCE * any(name in layer for layer in described) for name in ("gap", "res", "avgpool", "bn")),
    ]


def _learning(learning: Learning) -> list[float]:
    """Describes the learning settings. One that is left to the recipe gets a usual value and a mark."""
    lr, wd, flip, shift = learning.lr, learning.wd, learning.flip, learning.shift
    return [
        math.log(lr or 3e-3) / 1.5,
        math.log(1e-3 + (0.01 if wd is None else wd)) / 4,
        2 * min(flip or 0, 0.5),
        math.log1p(shift or 0) / 1.2,
        5 * (learning.warp or 0),
        math.log1p(learning.cutout or 0) / 3,
        2 * min(learning.vflip or 0, 0.5),
        2 * math.log1p(learning.mixup or 0),
        *(0.3 * (value is None) for value in (lr, wd, flip, shift)),
    ]


def _mean(values: Iterable[float]) -> float:
    listed = list(values)
    return sum(listed) / max(len(listed), 1)
