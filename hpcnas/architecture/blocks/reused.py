"""`reused(depth,taps=1,pool=mean,tune=0,channels=3,fourier=0,body=[blocks])`"""

from collections.abc import Sequence

from hpcnas.architecture.block import Block
from hpcnas.architecture.blocks.backbone import Backbone
from hpcnas.architecture.blocks.chain import Chain
from hpcnas.architecture.blocks.conv_bn import ConvBn
from hpcnas.architecture.genes import gene
from hpcnas.errors import InputError


class Reused(Backbone):
    """Makes a backbone of the layers of an earlier model. Each layer is a stage."""

    word = "reused"

    body: Chain = gene(default=Chain((ConvBn(8), ConvBn(8))))

    def stages(self) -> Sequence[Block]:
        if self.depth >= len(self.body.blocks):
            raise InputError("its depth must be less than the number of blocks in its body")
        return self.body.blocks[: self.depth + 1]

    def saved_name(self, layer: str, path: Sequence[str]) -> str:
        """Puts the layer's number before the name that a weight had in the earlier model."""
        if not path[0].isdigit():
            return super().saved_name(layer, path)
        return f"{layer}.{self.body.blocks[int(path[0])].saved_name(path[0], path[1:])}"
