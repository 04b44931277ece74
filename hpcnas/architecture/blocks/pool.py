"""What `maxpool` and `avgpool` have in common."""

from hpcnas.architecture.block import Block, Footprint
from hpcnas.architecture.genes import gene
from hpcnas.architecture.geometry import MAX_WINDOW, Padding, Shape, slide


class Pool(Block):
    """Reduces each window of each channel to one value."""

    family = "pooling"

    size: int = gene(1, MAX_WINDOW, choices=(2,))
    stride: int = gene(1, MAX_WINDOW, default=0)  # 0 stands for the size
    pad: Padding = "valid"

    def __post_init__(self) -> None:
        object.__setattr__(self, "stride", self.stride or self.size)

    def implied(self) -> dict[str, object]:
        return super().implied() | {"stride": self.size}

    def output(self, shape: Shape) -> Shape:
        return *slide(shape, self.size, self.stride, self.pad), shape[-1]

    def features(self) -> dict[str, float]:
        return {self.word: 1, f"{self.word} size": self.size / 7, f"{self.word} stride": self.stride / 3}

    def footprints(self, shape: Shape) -> list[Footprint]:
        return [Footprint(self.size, self.stride)]
