"""A gated convolution (Dauphin et al., 2017) as a block of hpcnas: `gated(filters,k=3)`."""

import flax.linen as nn

from hpcnas.architecture.blocks import BatchNorm, Block, Footprint, feature_map, gene


class Gated(Block):
    """Multiplies one convolution by the sigmoid of another, and normalises the product."""

    word = "gated"
    family = "convolution"

    # Each gene has the range that the text accepts, and the values that a search tries.
    filters: int = gene(1, 4096, choices="filters")
    k: int = gene(1, 15, default=3, choices=(1, 3))

    def output(self, shape):
        height, width, _ = feature_map(shape)
        return height, width, self.filters

    def params(self, shape):
        one_convolution = (self.k**2 * shape[-1] + 1) * self.filters
        return 2 * one_convolution + BatchNorm().params(self.output(shape))

    def flops(self, shape):
        height, width, channels = shape
        return 2 * 2 * height * width * self.k**2 * channels * self.filters

    def footprints(self, shape):
        return [Footprint(self.k, 1, self.filters)]

    def forward(self, module, x, training):
        value = nn.Conv(self.filters, (self.k, self.k), name="value")(x)
        gate = nn.Conv(self.filters, (self.k, self.k), name="gate")(x)
        return module.child(BatchNorm(), "norm")(value * nn.sigmoid(gate), training)

    def onnx(self, graph, x, shape):
        def convolve(name):
            kernel = graph.kernel(f"{name}.kernel")
            window = graph.window(shape, self.k, 1, "same")
            return graph.node("Conv", x, kernel, graph.weight(f"{name}.bias"), **window)

        product = graph.node("Mul", convolve("value"), graph.node("Sigmoid", convolve("gate")))
        return graph.child(BatchNorm(), "norm", product, self.output(shape))
