"""The suite's tasks, and the flags that a skilled user would give the no-search peer on each."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class PeerFlags:
    width: int = 32  # filters of the first stage
    pixels: int | None = None  # the side that images are resized to
    flip: bool = False
    shift: int = 0

    def __str__(self) -> str:
        words = f"width {self.width}", self.pixels and f"{self.pixels} pixels", self.flip and "flip"
        return ", ".join(filter(None, [*words, self.shift and f"shift {self.shift}"]))


@dataclass(frozen=True)
class Task:
    title: str
    file: str  # in the data folder
    flags: PeerFlags = PeerFlags()
    longer: tuple[tuple[int, int, int], ...] = ()  # from so many core-seconds on, this width and shift

    def peer_flags(self, core_seconds: float) -> PeerFlags:
        """Returns the flags that suit a budget."""
        flags = self.flags
        for least, width, shift in self.longer:
            if core_seconds >= least:
                flags = replace(flags, width=width, shift=shift)
        return flags


SUITE = {
    "fashion": Task("Fashion-MNIST", "fashion"),
    "cifar": Task(
        "CIFAR-10 (JPEG copy)",
        "cifar10-jpeg",
        PeerFlags(flip=True, shift=2),
        longer=((600, 40, 2), (1200, 48, 3), (4800, 64, 4)),
    ),
    "addnist": Task("AddNIST (regenerated)", "addnist.npz"),
    "gutenberg": Task("Gutenberg (regenerated)", "gutenberg.npz"),
    "omniglot": Task("Omniglot", "omniglot", PeerFlags(pixels=48, shift=4)),
    "elpv": Task("ELPV", "elpv", PeerFlags(width=24, pixels=96, flip=True, shift=4)),
    "flowers": Task("Flowers", "flowers", PeerFlags(pixels=64, flip=True, shift=6)),
}
TASKS = SUITE | {
    "mnist": Task("MNIST", "mnist", PeerFlags(shift=2)),
    "scrambled": Task("Scrambled Fashion-MNIST", "scrambled.npz"),
    "echo": Task("Echo", "echo.npz"),
    "cifartile": Task("CIFARTile (regenerated)", "cifartile.npz", PeerFlags(flip=True, shift=3)),
}
