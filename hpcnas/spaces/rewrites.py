"""Mutations that change a network's plan rather than one layer, and so lead from one family to another.

Each takes the layers after any `resize`, and returns the new ones, with the place of the layer that each came
from. The space then makes them all wider or narrower, until they cost about what the parent did.
"""

from collections.abc import Callable
from random import Random
from typing import get_args

from hpcnas.architecture.blocks import (
    Block,
    Chain,
    Conv1d,
    ConvBn,
    DenseBn,
    Dropout,
    Fold,
    GlobalAvgPool,
    RegionMax,
    Residual,
    Shared,
)
from hpcnas.architecture.blocks.shared import Merge, Parts
from hpcnas.architecture.geometry import SIDES

Layers = list[tuple[int | None, Block]]

_HEADS = (GlobalAvgPool, RegionMax, Dropout)


def share(layers: Layers, random: Random) -> Layers:
    """Applies the convolutions to each part of the image and relates the parts, or undoes that."""
    if layers and isinstance(first := layers[0][1], Shared):
        return [(None, block) for block in first.body.blocks]
    body = Chain((*(block for _, block in _body(layers)), DenseBn(64)))
    shared = Shared(body, random.choice(get_args(Parts)), random.choice(get_args(Merge)))
    return [(None, shared), *[(None, DenseBn(256))] * random.choice((1, 2))]


def fold(layers: Layers, random: Random) -> Layers:
    """Reads the image as a sequence along one side, with some of the convolutions and their widths."""
    across, along = random.sample(SIDES, 2)
    pooling = [(at, block) for at, block in layers if isinstance(block, ConvBn)][: random.randint(1, 3)]
    lines: Layers = [(at, Conv1d(block.filters, along=along, pool=2)) for at, block in pooling]
    regions = random.choice((1, 3))
    head = RegionMax(regions, 1) if along == "height" else RegionMax(1, regions)
    return [(None, Fold(across)), *lines, (None, head), (None, Dropout(0.2))]


def change_head(layers: Layers, random: Random) -> Layers:
    """Ends the convolutions with a mean, a maximum, regional maxima or a dense layer."""
    head = random.choice([GlobalAvgPool(), RegionMax(), RegionMax(2, 2), Dropout(0.1), DenseBn(256)])
    return [*_body(layers), (None, head)]


def deepen(layers: Layers, random: Random) -> Layers:
    """Adds a residual block, for which the other layers give up width."""
    place = random.randint(1, max(len(_body(layers)), 1))
    return [*layers[:place], (None, Residual()), *layers[place:]]


def _body(layers: Layers) -> Layers:
    """Leaves out the dense layers and the pooling that end the network."""
    while layers and (layers[-1][1].in_head or isinstance(layers[-1][1], _HEADS)):
        layers = layers[:-1]
    return layers


REWRITES: tuple[Callable[[Layers, Random], Layers], ...] = (share, fold, change_head, deepen)
