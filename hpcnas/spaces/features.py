"""Describes a network in numbers, for a surrogate.

Each is scaled so that a difference of 1 is a change that usually shows in the accuracy.
"""

import math
from collections.abc import Iterable

from hpcnas.architecture.layers import (
    AvgPool,
    BatchNorm,
    Conv,
    ConvBn,
    Dense,
    Dropout,
    GlobalPool,
    Layer,
    Pool,
    Residual,
)
from hpcnas.architecture.network import Architecture, Learning, Placed, Task

_STAGES = 4  # a stage is the layers between two halvings of the map; the last takes all that remain
_SATURATING = ("tanh", "sigmoid", "hard_sigmoid")


def features_of(architecture: Architecture, task: Task) -> list[float]:
    """Raises InputError if the network does not fit the images."""
    placed = architecture.place(task)
    params, flops = map(sum, zip(*(each.cost for each in placed), strict=True))
    return [
        math.log(params) / 2,
        math.log(flops) / 1.5,
        *_body(placed, task),
        *_head(placed),
        *_kinds(architecture.layers),
        *_learning(architecture.learning),
    ]


def _windows(layer: Layer) -> list[tuple[int, int, bool]]:
    """The size and stride of each window that the layer slides over its map, and whether it convolves."""
    if isinstance(layer, ConvBn):
        return [(layer.k, layer.stride, True), (layer.pool, layer.pool, False)]
    if isinstance(layer, Conv):
        return [(layer.k, layer.stride, True)]
    if isinstance(layer, Residual):
        return [(layer.k, 1, True)] * 2
    return [(layer.size, layer.stride, False)] if isinstance(layer, Pool) else []


def _body(placed: list[Placed], task: Task) -> list[float]:
    side, field, jump = max(task.shape[:2]), 1, 1
    depths, kernels, widths = [0] * _STAGES, [], []
    stage_widths = [0.0] * _STAGES
    for layer, _, output in placed:
        for size, stride, convolves in _windows(layer):
            if convolves:
                stage = min(jump.bit_length(), _STAGES) - 1
                depths[stage] += 1
                kernels.append(size)
                widths.append(math.log2(output[-1]))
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
    dense = [each for each in placed if isinstance(each.layer, Dense)]  # the output layer is the last
    return [
        math.log(math.prod(dense[0].input)) / 3,
        math.log(len(dense)),
        min(math.log(math.prod(each.input)) for each in dense) / 3,
    ]


def _kinds(layers: tuple[Layer, ...]) -> list[float]:
    rates = [each.p for each in layers if isinstance(each, Dropout)]
    rates += [each.dropout for each in layers if isinstance(each, Dense)]
    activations = [each.act for each in layers if isinstance(each, Conv | Dense)]
    kinds = (GlobalPool, Residual, AvgPool, BatchNorm | ConvBn)
    return [
        2 * (1 - math.prod(1 - rate for rate in rates)),
        _mean(each in _SATURATING for each in activations),
        _mean(each == "linear" for each in activations),
        *(0.6 * any(isinstance(each, kind) for each in layers) for kind in kinds),
    ]


def _learning(learning: Learning) -> list[float]:
    """What the recipe would set is not known here: it counts as a usual value, and is marked as unset."""
    lr, wd, flip, shift = learning.lr, learning.wd, learning.flip, learning.shift
    return [
        math.log(lr or 3e-3) / 1.5,
        math.log(1e-3 + (0.01 if wd is None else wd)) / 4,
        2 * min(flip or 0, 0.5),
        math.log1p(shift or 0) / 1.2,
        5 * (learning.warp or 0),
        math.log1p(learning.cutout or 0) / 3,
        *(0.3 * (value is None) for value in (lr, wd, flip, shift)),
    ]


def _mean(values: Iterable[float]) -> float:
    listed = list(values)
    return sum(listed) / max(len(listed), 1)
