"""Builds the plain network that a winner is compared with, at the winner's cost."""

import math
from dataclasses import replace
from typing import Any

from hpcnas.architecture import Architecture, Learning, parse
from hpcnas.spaces import Space
from hpcnas.spaces.stages import Design

_HEAD = parse("dense(128)").layers
# The plainest first. The deeper ones spend more FLOPs on a parameter, for when parameters are limited.
_DESIGNS = (
    Design((2, 1), 1.7, _HEAD),
    Design((2, 2), 1.4, _HEAD),
    Design((2, 2, 2), 1.2, parse("gap").layers),
    Design((2, 2, 2), 1.0, parse("gap").layers),
)
_WIDTHS = [4 * 1.04**power for power in range(180)]
_EQUAL = math.log(1.15)  # FLOPs within this ratio count as equal


def baseline_like(flops: int, space: Space, learning: Learning) -> Architecture | None:
    """Returns a chain of convolutions with about that many FLOPs, within the space's other limits."""
    nearest = []
    for design in _DESIGNS:
        gaps = {}
        for width in _WIDTHS:
            network = Architecture(tuple(map(_rounded, design.layers(space.task.shape, width))), learning)
            cost = space.cost(Architecture(network.layers))
            if cost.params > space.max_params or len(network.layers) >= space.max_layers:
                break
            if cost.flops <= space.max_flops:
                gaps[network] = abs(math.log(cost.flops / flops))
            if cost.flops > flops:
                break
        if gaps:
            network = min(gaps, key=gaps.__getitem__)
            nearest.append((max(gaps[network], _EQUAL), network))
    return min(nearest, key=lambda pair: pair[0])[1] if nearest else None


def _rounded(layer: Any) -> Any:
    """Rounds a wide convolution to a multiple of 8 filters, which fills vector units."""
    filters = getattr(layer, "filters", 0)
    return replace(layer, filters=8 * round(filters / 8)) if filters > 32 else layer
