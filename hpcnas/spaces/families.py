"""Shapes of network that assume another structure in the images than plain stages of convolutions do.

None is good on most data, and each is far ahead on some. Which, shows after a few seconds of training.
"""

from typing import NamedTuple, get_args

from hpcnas.architecture import Shape
from hpcnas.architecture.blocks import Block, Chain, Conv1d, DenseBn, Dropout, Fold, RegionMax, Shared
from hpcnas.architecture.blocks.shared import Merge, Parts
from hpcnas.architecture.geometry import SIDES, Side
from hpcnas.spaces.stages import FLATTENING, Design, ResNetDesign

_LEAST_PART = 12  # pixels a side; a smaller part of an image is unlikely to hold a whole object
_LEAST_LINE = 8  # pixels
_LAST_LINE = 12  # stages are added until the line has at most this many pixels
_GROWTH = 1.6
_HEAD_WIDTH = 4  # as a multiple of the last stage's
# Muon's cost grows with the cube of a layer's width. These layers see few pixels, so it would outweigh them.
_WIDEST = 256


class SharedDesign(NamedTuple):
    """Reads each part of the image with the same stages, and relates the parts in dense layers."""

    over: Parts
    body: Design = Design((1,), 2.0)
    merge: Merge = "sum"

    def suits(self, shape: Shape) -> bool:
        block = Shared(over=self.over)
        return block.may_follow((), shape) and (
            self.over == "channels" or min(block.part(shape)[:2]) >= _LEAST_PART
        )

    def layers(self, shape: Shape, last_width: float) -> list[Block]:
        part = Shared(over=self.over).part(shape)
        body = Chain((*self.body.layers(part, last_width), DenseBn(round(min(last_width, _WIDEST)))))
        return [
            Shared(body, self.over, self.merge),
            *[DenseBn(round(min(_HEAD_WIDTH * last_width, _WIDEST)))] * 2,
        ]


class LineDesign(NamedTuple):
    """Reads the image as a sequence along one side, with kernels that span the other side."""

    along: Side
    depth: int = 2  # convolutions at least; those that no stage needs refine the last map
    regions: int = 3  # of the sequence, each of which gives its maximum

    def suits(self, shape: Shape) -> bool:
        return shape[SIDES.index(self.along)] >= _LEAST_LINE

    def layers(self, shape: Shape, last_width: float) -> list[Block]:
        axis = SIDES.index(self.along)
        length, stages = -(-shape[axis] // 2), 1
        while length > _LAST_LINE:
            length, stages = -(-length // 2), stages + 1
        layers: list[Block] = [Fold(SIDES[1 - axis])] if shape[1 - axis] > 1 else []
        for later in reversed(range(stages)):
            width = max(round(min(last_width, _WIDEST) / _GROWTH**later), 1)
            layers += [Conv1d(width, along=self.along, pool=2)]
        layers += [Conv1d(width, k=3, along=self.along)] * (self.depth - stages)
        regions = RegionMax(self.regions, 1) if self.along == "height" else RegionMax(1, self.regions)
        return [*layers, regions, Dropout(0.2)]


AnyDesign = Design | ResNetDesign | SharedDesign | LineDesign


def starting_families(shape: Shape) -> list[AnyDesign]:
    """Lists one design of each family that suits images of this shape."""
    designs = SharedDesign("channels"), LineDesign("width"), LineDesign("height"), SharedDesign("quarters")
    return [FLATTENING, *(design for design in designs if design.suits(shape))]


def all_families(shape: Shape, body: Design) -> list[AnyDesign]:
    """Lists the forms of every family that suits the images. The shared ones read each part with `body`."""
    shared = (SharedDesign(over, body, merge) for over in get_args(Parts) for merge in get_args(Merge))
    lines = (LineDesign(side, depth, regions) for side in SIDES for depth in (2, 4) for regions in (1, 3))
    designs: list[SharedDesign | LineDesign] = [*shared, *lines]
    return [design for design in designs if design.suits(shape)]
