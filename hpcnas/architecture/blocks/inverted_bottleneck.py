"""`mbconv(expand=2,k=3)`"""

from hpcnas.architecture.blocks.chain import Chain
from hpcnas.architecture.blocks.conv import Conv
from hpcnas.architecture.blocks.conv_bn import ConvBn
from hpcnas.architecture.blocks.depthwise import Depthwise
from hpcnas.architecture.blocks.skip import SkipConnection
from hpcnas.architecture.genes import gene
from hpcnas.architecture.geometry import MAX_WINDOW, Shape


class InvertedBottleneck(SkipConnection):
    """Widens the map, convolves it depthwise, narrows it and adds it to the input (Sandler et al., 2018)."""

    word = "mbconv"
    frequency = 0.5

    expand: int = gene(1, 16, default=2, choices=(2, 4))
    k: int = gene(1, MAX_WINDOW, default=3, choices="k", always_written=True)

    def branch(self, shape: Shape) -> Chain:
        return Chain(
            (ConvBn(self.expand * shape[-1], 1), Depthwise(self.k), Conv(shape[-1], 1, act="linear"))
        )

    def features(self) -> dict[str, float]:
        return {"res": 1, "depthwise": self.expand / 2, "conv kernel": self.k / 7}
