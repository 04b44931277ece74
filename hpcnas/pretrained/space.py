"""The networks that are made of one backbone: a resolution, a cut, a pooling, and what is fine-tuned."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from hpcnas.architecture import Architecture, Learning, Shape, parse
from hpcnas.architecture.blocks import Resize, ResNet, VisionTransformer
from hpcnas.architecture.blocks.backbone import Backbone
from hpcnas.errors import InputError
from hpcnas.pretrained.backbones import Pretrained
from hpcnas.spaces import Space


class _Head(NamedTuple):
    cut: int  # stages that are left out
    taps: int
    pool: Any
    fourier: int = 0


_FOURIER_FEATURES = 8192  # measured: they had three quarters of an exact kernel's gain, and 4,096 had a third
_TRANSFORMER_HEADS = (
    _Head(0, 6, "token_mean_max", _FOURIER_FEATURES),  # first, since it takes longest
    _Head(0, 1, "token_mean"),
    _Head(0, 4, "token"),
    _Head(0, 4, "token_mean"),
    _Head(2, 2, "token_mean_max"),
)
_CONVOLUTIONAL_HEADS = (
    _Head(0, 3, "mean_max", _FOURIER_FEATURES),
    _Head(0, 1, "mean"),
    _Head(0, 3, "mean"),
    _Head(0, 2, "mean_max"),
    _Head(1, 2, "mean"),
)
_LEAST_MAP = 4  # pixels a side
# Before a batch norm only a step's size relative to the weights counts, and theirs varies between recipes.
_RELATIVE_RATE = 0.016
_RANK = 8
_WEIGHT_DECAY = 0.05


@dataclass(frozen=True, eq=False)
class BackboneSpace:
    backbone: Pretrained
    within: Space  # whose task and limits hold

    @property
    def name(self) -> str:
        return self.backbone.name

    @property
    def is_transformer(self) -> bool:
        return isinstance(self.backbone.block, VisionTransformer)

    @cached_property
    def block(self) -> Backbone:
        """The backbone, cut where it must be to keep within the limits at its least resolution."""
        whole, least = self.backbone.block, self.backbone.sizes(self.within.task.shape)[0]
        cuts = (replace(whole, depth=depth) for depth in range(whole.depth, 0, -1))
        fitting = (block for block in cuts if self.fits(network(least, block)))
        return next((block for block in fitting if self._is_fast_enough(least, block)), whole)

    @cached_property
    def sizes(self) -> list[Shape]:
        """The resolutions that keep within the limits, the smallest first."""
        sizes = self.backbone.sizes(self.within.task.shape)
        sizes = [size for size in sizes if self.fits(network(size, self.block))]
        while sizes and not self._is_fast_enough(sizes[-1], self.block):
            sizes.pop()
        return sizes

    def _is_fast_enough(self, size: Shape, block: Backbone) -> bool:
        return self.within.limits.is_fast_enough(network(size, block))

    def fits(self, architecture: Architecture) -> bool:
        """Says whether a network keeps the limits, of which latency is only estimated here."""
        within = self.within
        try:
            cost = architecture.cost(within.task)
        except InputError:
            return False
        layers = within.limits.layers or len(architecture.layers) + 1
        return (
            cost.params <= within.max_params
            and cost.flops <= within.max_flops
            and len(architecture.layers) < layers
        )

    def heads(self, features: str, with_fourier: bool = False) -> list[Architecture]:
        """Lists the frozen networks whose pooled features are all among those of a `features` network."""
        size, whole = parts_of(features)
        depth = whole.depth
        blocks = (
            replace(whole, depth=depth - cut, taps=min(taps, depth - cut + 1), pool=pool, fourier=units)
            for cut, taps, pool, units in self._heads
            if (cut < depth or not cut) and (with_fourier or not units)
        )
        return list(filter(self.fits, dict.fromkeys(network(size, block) for block in blocks)))

    def features(self, size: Shape) -> Architecture:
        """Returns the network that computes the features of all the heads at once."""
        taps = min(max(head.cut + head.taps for head in self._heads), self.block.depth + 1)
        pool = max((head.pool for head in self._heads), key=len)
        return network(size, replace(self.block, taps=taps, pool=pool))

    @property
    def _heads(self) -> tuple[_Head, ...]:
        return _TRANSFORMER_HEADS if self.is_transformer else _CONVOLUTIONAL_HEADS

    def tunings(self, size: Shape) -> list[tuple[Backbone, Learning]]:
        """Lists ways to fine-tune, the likeliest first."""
        block = self.block
        # A ResNet's stages on tiny maps hold most of its weights, and only make it worse.
        while (
            isinstance(block, ResNet)
            and block.depth > 1
            and math.prod(size) < (_LEAST_MAP << block.depth + 1) ** 2
        ):
            block = replace(block, depth=block.depth - 1)
        depth = block.depth
        if self.is_transformer:
            ways = [
                (replace(block, tune=max(depth // 3, 1)), 1e-4),
                (replace(block, tune=depth, rank=_RANK), 1e-3),  # type: ignore[call-arg]
                (replace(block, tune=depth + 1), 3e-5),
            ]
        else:
            rate = _RELATIVE_RATE * self.backbone.usual_weight
            ways = [
                (replace(block, tune=max(depth - 1, 1)), rate),  # the early stages gain least from their time
                (replace(block, tune=depth + 1), rate / 3),
                (replace(block, tune=max(depth // 2, 1)), rate),
            ]
        return [(tuned, Learning(lr=float(f"{rate:.0e}"), wd=_WEIGHT_DECAY)) for tuned, rate in ways]


def network(size: Shape, block: Backbone, learning: Learning = Learning()) -> Architecture:  # noqa: B008
    """Returns the network that resizes the images for a backbone."""
    return Architecture((Resize(*size), block), learning)


def parts_of(text: str) -> tuple[Shape, Backbone]:
    """Returns the resolution and the backbone that `network` was given."""
    resize, block = parse(text).layers
    assert isinstance(resize, Resize) and isinstance(block, Backbone)
    return (resize.height, resize.width), block


def untuned(block: Backbone) -> Backbone:
    """Returns the frozen backbone from which this one starts."""
    return replace(block, **{name: 0 for name in ("tune", "rank") if name in block.genes})  # type: ignore[arg-type]
