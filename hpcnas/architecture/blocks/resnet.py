"""`resnet(depth,taps=1,pool=mean,tune=0,fourier=0,width=64,bottleneck=false,...)`"""

import math

from hpcnas.architecture.block import Array, Block, Graph, Module
from hpcnas.architecture.blocks.backbone import Backbone
from hpcnas.architecture.blocks.batch_norm import BatchNorm
from hpcnas.architecture.blocks.chain import Chain
from hpcnas.architecture.genes import gene
from hpcnas.architecture.geometry import Shape, slide
from hpcnas.errors import InputError

EXPANSION = 4  # of a bottleneck


class ResNet(Backbone):
    """A residual network (He et al., 2016), in which a bottleneck strides in its 3x3 convolution.

    Each stage after the first halves the map and doubles the width. The defaults are ResNet-18's.
    """

    word = "resnet"

    width: int = gene(4, 4096, default=64)  # of the stem, and inside the first stage
    bottleneck: bool = False
    blocks1: int = gene(1, 64, default=2)
    blocks2: int = gene(1, 64, default=2)
    blocks3: int = gene(1, 64, default=2)
    blocks4: int = gene(1, 64, default=2)

    @property
    def blocks(self) -> tuple[int, ...]:
        """Returns the number of residual blocks in each stage."""
        if self.depth > 4:
            raise InputError("a ResNet has four stages at most")
        return (self.blocks1, self.blocks2, self.blocks3, self.blocks4)[: self.depth]

    def stages(self) -> list[Block]:
        stages: list[Block] = [_Stem(self.width, 7, 2)]
        for number, count in enumerate(self.blocks):
            strides = [2 if number else 1] + [1] * (count - 1)
            stages.append(Chain(tuple(_Unit(self.width << number, at, self.bottleneck) for at in strides)))
        return stages


class _ConvNorm(Block):
    """Applies a convolution that pads as PyTorch does, equally on both sides, and batch norm."""

    filters: int
    k: int
    stride: int = 1
    relu: bool = True

    def output(self, shape: Shape) -> Shape:
        return *slide(shape, self.k, self.stride, "same"), self.filters

    def params(self, shape: Shape) -> int:
        return (self.k**2 * shape[-1] + 2) * self.filters

    def flops(self, shape: Shape) -> int:
        return 2 * self.k**2 * shape[-1] * math.prod(_ConvNorm.output(self, shape))

    def forward(self, module: Module, x: Array, training: bool) -> Array:
        if self.stride > 1 and self.k > 1:
            x = module.convolve(_padded(x, self.k), self.filters, self.k, self.stride, "valid")
        else:
            x = module.convolve(x, self.filters, self.k, self.stride)
        return module.batch_norm(x, training, self.relu)

    def onnx(self, graph: Graph, x: str, shape: Shape) -> str:
        kernel = graph.kernel()
        x = graph.node("Conv", x, kernel, strides=[self.stride] * 2, pads=[self.k // 2] * 4)
        x = BatchNorm().onnx(graph, x, shape)
        return graph.node("Relu", x) if self.relu else x


class _Stem(_ConvNorm):
    """Applies the first convolution and a 3x3 max pool, which can pad with zeros since it follows a ReLU."""

    def output(self, shape: Shape) -> Shape:
        return *slide(super().output(shape), 3, 2, "same"), self.filters

    def forward(self, module: Module, x: Array, training: bool) -> Array:
        return module.max_pool(_padded(super().forward(module, x, training), 3), 3, 2)

    def onnx(self, graph: Graph, x: str, shape: Shape) -> str:
        x = super().onnx(graph, x, shape)
        return graph.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)


class _Unit(Block):
    """Adds a branch of convolutions to its input, or to a projection of it, and applies a ReLU."""

    width: int
    stride: int
    bottleneck: bool

    @property
    def branch(self) -> Chain:
        strided = _ConvNorm(self.width, 3, self.stride)
        if not self.bottleneck:
            return Chain((strided, _ConvNorm(self.width, 3, relu=False)))
        return Chain((_ConvNorm(self.width, 1), strided, _ConvNorm(EXPANSION * self.width, 1, relu=False)))

    def shortcut(self, shape: Shape) -> Block:
        filters = self.output(shape)[-1]
        return Chain() if filters == shape[-1] else _ConvNorm(filters, 1, self.stride, relu=False)

    def output(self, shape: Shape) -> Shape:
        return self.branch.output(shape)

    def params(self, shape: Shape) -> int:
        return self.branch.params(shape) + self.shortcut(shape).params(shape)

    def flops(self, shape: Shape) -> int:
        return self.branch.flops(shape) + self.shortcut(shape).flops(shape)

    def forward(self, module: Module, x: Array, training: bool) -> Array:
        shortcut = module.child(self.shortcut(x.shape[1:]), "shortcut")(x, training)
        total = shortcut + module.child(self.branch, "branch")(x, training)
        return total * (total > 0)

    def onnx(self, graph: Graph, x: str, shape: Shape) -> str:
        shortcut = graph.child(self.shortcut(shape), "shortcut", x, shape)
        return graph.node("Relu", graph.node("Add", shortcut, graph.child(self.branch, "branch", x, shape)))


def _padded(x: Array, size: int) -> Array:
    """Pads a feature map for a window of this size with a stride of 2, leaving out what no window reads."""
    import jax.numpy as jnp

    sides = [(size // 2, size // 2 - 1 + side % 2) for side in x.shape[1:3]]
    return jnp.pad(x, [(0, 0), *sides, (0, 0)])
