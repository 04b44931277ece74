"""Mutations that change a network's plan rather than one layer, and so lead from one family to another.

Each takes the layers after any `resize`, and returns the new ones, with the place of the layer that each came
from. The space then makes them all wider or narrower, until they cost about what the parent did.
"""

from collections.abc import Callable, Sequence
from functools import partial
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
from hpcnas.architecture.geometry import SIDES, Side

Layers = list[tuple[int | None, Block]]
Rewrite = Callable[[Layers, Random], Layers]

_HEADS = (GlobalAvgPool, RegionMax, Dropout)


def share(layers: Layers, random: Random, over: Parts | None = None) -> Layers:
    """Applies the convolutions to each part of the image and relates the parts, or undoes that."""
    if layers and isinstance(first := layers[0][1], Shared):
        return [(None, block) for block in first.body.blocks]
    body = Chain((*(block for _, block in _body(layers)), DenseBn(64)))
    shared = Shared(body, over or random.choice(get_args(Parts)), random.choice(get_args(Merge)))
    return [(None, shared), *[(None, DenseBn(256))] * random.choice((1, 2))]


def fold(layers: Layers, random: Random, along: Side | None = None) -> Layers:
    """Reads the image as a sequence along one side, with the widths of the last convolutions."""
    along = along or random.choice(SIDES)
    last = [(at, block) for at, block in layers if isinstance(block, ConvBn)][-random.randint(2, 3) :]
    pooling = random.randint(1, max(len(last) - 1, 1))
    lines: Layers = [(at, Conv1d(block.filters, along=along, pool=2)) for at, block in last[:pooling]]
    lines += [(at, Conv1d(block.filters, k=3, along=along)) for at, block in last[pooling:]]
    regions = random.choice((1, 3))
    head = RegionMax(regions, 1) if along == "height" else RegionMax(1, regions)
    return [(None, Fold(SIDES[1 - SIDES.index(along)])), *lines, (None, head), (None, Dropout(0.2))]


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


def family_of(layers: Sequence[Block]) -> str | None:
    """Names the parts that a network shares its layers over, or the side that it reads along, if any."""
    for block in layers:
        if isinstance(block, Shared | Conv1d):
            return block.over if isinstance(block, Shared) else block.along
    return None


REWRITES: tuple[Rewrite, ...] = (share, fold, change_head, deepen)
INTO_FAMILIES: tuple[Rewrite, ...] = (
    *(partial(fold, along=side) for side in SIDES),
    *(partial(share, over=parts) for parts in get_args(Parts)),
)
