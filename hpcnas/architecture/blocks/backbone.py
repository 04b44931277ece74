"""What the blocks that take pretrained weights have in common."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from hpcnas.architecture.block import Array, Block, Graph, Module
from hpcnas.architecture.blocks.chain import Chain
from hpcnas.architecture.blocks.conv import Conv
from hpcnas.architecture.blocks.fourier import FourierFeatures
from hpcnas.architecture.genes import gene
from hpcnas.architecture.geometry import MAX_WIDTH, Shape, feature_map
from hpcnas.errors import InputError

MAX_DEPTH = 200
COLOURS, FOURIER = "colours", "fourier"  # the names of the parts before and after the stages


class Pooled(NamedTuple):
    """Describes a slice of a backbone's features: one pooled statistic of one stage's output."""

    stage: int
    statistic: str
    width: int


class Backbone(Block):
    """Turns an image into features, with stages of which only the last `tune` are trained.

    A 1x1 convolution first gives the image the channels and the scale that the weights expect. Stage 0 is
    the stem, and `depth` stages follow it. The outputs of the last `taps` are pooled and concatenated.
    With `fourier`, the result becomes that many random Fourier features, whose weights are never trained.
    """

    frequency = 0
    family = "composite"

    depth: int = gene(0, MAX_DEPTH, always_written=True)
    taps: int = gene(1, MAX_DEPTH, default=1)
    pool: Literal["mean", "mean_max"] = "mean"
    tune: int = gene(0, MAX_DEPTH, default=0)
    channels: int = gene(1, 4096, default=3)  # the stem's input channels
    fourier: int = gene(0, MAX_WIDTH, default=0)

    def stages(self) -> Sequence[Block]:
        """Returns the stem and the `depth` stages after it."""
        raise NotImplementedError

    def pooled(self, shape: Shape) -> list[Pooled]:
        """Lists the pooled features in their order."""
        return [
            Pooled(number, statistic, stage.output(entering)[-1])
            for number, stage, entering in self._placed(shape)
            if self._is_tapped(number)
            for statistic in self.pool.split("_")
        ]

    def trains(self, path: Sequence[str], shape: Shape) -> bool:
        """Says whether training changes the weight at this path."""
        if path[0] == COLOURS:  # worth training only if the image has other bands than the stem expects
            return self._is_tuned(0) and shape[-1] not in (1, self.channels)
        if path[0] == FOURIER:
            return False
        return self._is_tuned(int(path[0])) if path[0].isdigit() else self.tune > 0

    def output(self, shape: Shape) -> Shape:
        if self.taps > self.depth + 1:
            raise InputError("it taps more stages than it has")
        return self._fourier.output(self._concatenated(shape))

    def params(self, shape: Shape) -> int:
        own = sum(stage.params(entering) for _, stage, entering in self._placed(shape))
        return self._colours.params(shape) + own + self._fourier.params(self._concatenated(shape))

    def flops(self, shape: Shape) -> int:
        own = sum(stage.flops(entering) for _, stage, entering in self._placed(shape))
        return self._colours.flops(shape) + own + self._fourier.flops(self._concatenated(shape))

    def training_flops(self, shape: Shape) -> float:
        """Estimates the FLOPs of training on one image. A trained stage costs three forward passes."""
        tuned = (stage.flops(entering) for at, stage, entering in self._placed(shape) if self._is_tuned(at))
        return self.flops(shape) + 2 * sum(tuned)

    def forward(self, module: Module, x: Array, training: bool) -> Array:
        import jax.numpy as jnp

        x, tapped = module.child(self._colours, COLOURS)(x), []
        for number, stage in enumerate(self.stages()):
            # A frozen stage keeps its batch statistics too.
            x = module.child(stage, str(number))(x, training and self._is_tuned(number))
            tapped += [x] * self._is_tapped(number)
        return module.child(self._fourier, FOURIER)(jnp.concatenate(self.pool_all(module, tapped), axis=1))

    def pool_all(self, module: Module, tapped: list[Array]) -> list[Array]:
        """Returns the statistics of each tapped output, in the order of `pooled`."""
        return [
            x if x.ndim == 2 else getattr(x, statistic)((1, 2))
            for x in tapped
            for statistic in self.pool.split("_")
        ]

    def onnx(self, graph: Graph, x: str, shape: Shape) -> str:
        x, features = graph.child(self._colours, COLOURS, x, shape), []
        for number, stage, entering in self._placed(shape):
            x = graph.child(stage, str(number), x, entering)
            if self._is_tapped(number):
                features += self.onnx_pool(graph, x, stage.output(entering))
        x = graph.node("Concat", *features, axis=1)
        return graph.child(self._fourier, FOURIER, x, self._concatenated(shape))

    def onnx_pool(self, graph: Graph, x: str, shape: Shape) -> list[str]:
        """Adds the nodes that pool one tapped output."""
        return [
            x if len(shape) == 1 else graph.node(f"Reduce{statistic.title()}", x, axes=[2, 3], keepdims=0)
            for statistic in self.pool.split("_")
        ]

    @property
    def _colours(self) -> Conv:
        return Conv(self.channels, k=1, act="linear")

    @property
    def _fourier(self) -> Block:
        return FourierFeatures(self.fourier) if self.fourier else Chain()

    def _concatenated(self, shape: Shape) -> Shape:
        return (sum(part.width for part in self.pooled(shape)),)

    def _is_tapped(self, stage: int) -> bool:
        return stage > self.depth - self.taps

    def _is_tuned(self, stage: int) -> bool:
        return stage > self.depth - self.tune

    def _placed(self, shape: Shape) -> Iterator[tuple[int, Block, Shape]]:
        shape = (*feature_map(shape)[:2], self.channels)
        for number, stage in enumerate(self.stages()):
            yield number, stage, shape
            shape = stage.output(shape)
