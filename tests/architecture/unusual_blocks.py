"""Blocks that use all that the design allows: branches, shared weights, attention and stock Flax state."""

import math

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

from hpcnas.architecture.blocks import Block, Chain, Conv, ConvBn, Dropout, MaxPool, feature_map, gene


class Branches(Block):
    """Concatenates the outputs of two blocks."""

    word = "fork"

    left: Block = Chain((ConvBn(3), Dropout(0.0), Conv(2, act="tanh")))
    right: Block = MaxPool(3, 1, "same")

    def output(self, shape):
        return *feature_map(shape)[:2], self.left.output(shape)[-1] + self.right.output(shape)[-1]

    def params(self, shape):
        return self.left.params(shape) + self.right.params(shape)

    def flops(self, shape):
        return self.left.flops(shape) + self.right.flops(shape)

    def forward(self, module, x, training):
        return jnp.concat(
            [module.child(block, name)(x, training) for name, block in vars(self).items()], axis=-1
        )

    def onnx(self, graph, x, shape):
        outputs = (graph.child(block, name, x, shape) for name, block in vars(self).items())
        return graph.node("Concat", *outputs, axis=1)


class OverChannels(Block):
    """Applies one block to each channel alone, and averages the outputs."""

    word = "over_channels"

    inner: Block = ConvBn(3, pool=2)

    def output(self, shape):
        return self.inner.output((*feature_map(shape)[:2], 1))

    def params(self, shape):
        return self.inner.params((*shape[:2], 1))

    def flops(self, shape):
        return shape[-1] * self.inner.flops((*shape[:2], 1))

    def forward(self, module, x, training):
        y = module.child(self.inner, "inner")(x.transpose(0, 3, 1, 2).reshape(-1, *x.shape[1:3], 1), training)
        return y.reshape(len(x), -1, *y.shape[1:]).mean(1)

    def onnx(self, graph, x, shape):
        alone = graph.node("Reshape", x, np.array([-1, 1, *shape[:2]]))
        y, (height, width, filters) = (
            graph.child(self.inner, "inner", alone, (*shape[:2], 1)),
            self.output(shape),
        )
        y = graph.node("Reshape", y, np.array([-1, shape[-1], filters, height, width]))
        return graph.node("ReduceMean", y, axes=[1], keepdims=0)


class Repeated(Block):
    """Applies one convolution twice, with the same weights."""

    word = "repeated"

    def output(self, shape):
        return feature_map(shape)

    def params(self, shape):
        return Conv(shape[-1]).params(shape)

    def flops(self, shape):
        return 2 * Conv(shape[-1]).flops(shape)

    def forward(self, module, x, training):
        shared = module.child(Conv(x.shape[-1]), "shared")
        return shared(shared(x, training), training)

    def onnx(self, graph, x, shape):
        return graph.child(Conv(shape[-1]), "shared", graph.child(Conv(shape[-1]), "shared", x, shape), shape)


class Depthwise(Block):
    """Applies a dilated 1x3 convolution to each channel, then Flax's own batch norm and dropout."""

    word = "stock_depthwise"

    p: float = gene(0, 0.9, default=0.0, choices="dropout")

    def output(self, shape):
        return feature_map(shape)

    def params(self, shape):
        return (3 + 2) * shape[-1]

    def flops(self, shape):
        return 2 * 3 * math.prod(shape)

    def forward(self, module, x, training):
        width = x.shape[-1]
        x = nn.Conv(width, (1, 3), kernel_dilation=2, feature_group_count=width, use_bias=False, name="conv")(
            x
        )
        return nn.Dropout(self.p, deterministic=not training)(
            nn.BatchNorm(not training, momentum=0.5, name="norm")(x)
        )

    def onnx(self, graph, x, shape):
        kernel = graph.weight("conv.kernel").transpose(3, 2, 0, 1)
        x = graph.node("Conv", x, kernel, dilations=[2, 2], pads=[0, 2, 0, 2], group=shape[-1])
        weights = (graph.weight(f"norm.{name}") for name in ("scale", "bias", "mean", "var"))
        return graph.node("BatchNormalization", x, *weights)


class StochasticDepth(Block):
    """Adds a convolution's output, which training leaves out for random images (Huang et al., 2016)."""

    word = "stochastic_depth"

    def output(self, shape):
        return feature_map(shape)

    def params(self, shape):
        return Conv(shape[-1]).params(shape)

    def flops(self, shape):
        return Conv(shape[-1]).flops(shape)

    def forward(self, module, x, training):
        x = nn.Dropout(0.1, deterministic=not training)(x)  # draws on both sides of a tuned kernel
        branch = module.child(Conv(x.shape[-1], act="tanh"), "branch")(x, training)
        return x + nn.Dropout(0.5, broadcast_dims=(1, 2, 3), deterministic=not training)(branch)

    def onnx(self, graph, x, shape):
        return graph.node("Add", x, graph.child(Conv(shape[-1], act="tanh"), "branch", x, shape))


class Attention(Block):
    """Replaces each pixel by a mean of all pixels, weighted by how well they match its query."""

    word = "stock_attention"

    def output(self, shape):
        return feature_map(shape)

    def params(self, shape):
        return shape[-1] ** 2

    def flops(self, shape):
        return 2 * math.prod(shape) * (shape[-1] + 2 * math.prod(shape[:2]))

    def forward(self, module, x, training):
        pixels = x.reshape(len(x), -1, x.shape[-1])
        weights = nn.softmax(module.linear(pixels, x.shape[-1]) @ pixels.mT)
        return (weights @ pixels).reshape(x.shape)

    def onnx(self, graph, x, shape):
        columns = graph.node("Reshape", x, np.array([0, 0, -1]))
        queries = graph.node(
            "MatMul", graph.node("Transpose", columns, perm=[0, 2, 1]), graph.weight("kernel")
        )
        weights = graph.node("Softmax", graph.node("MatMul", queries, columns))
        y = graph.node("MatMul", columns, graph.node("Transpose", weights, perm=[0, 2, 1]))
        return graph.node("Reshape", y, np.array([0, 0, *shape[:2]]))
