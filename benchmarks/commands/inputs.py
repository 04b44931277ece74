"""Made-up inputs of a given size. Each is made once, when a case first needs it."""

import struct
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.sleeping import modelled
from hpcnas.cluster.simulated import SimulatedPool
from hpcnas.config.resolving import resolve
from hpcnas.engine.progress import Display
from hpcnas.workflow.loading import load_data
from hpcnas.workflow.search import run_search

SIDE, CLASSES = 28, 10


class Inputs:
    """`size` counts images, or a run's trials."""

    def __init__(self, folder: Path, size: int) -> None:
        self.folder, self.size = folder, size
        self.labels = (np.arange(size) % CLASSES).astype(np.uint8)
        self.images = np.random.default_rng(size).integers(0, 128, (size, SIDE, SIDE), np.uint8)
        self.images[np.arange(size), 2 * self.labels] += 127
        folder.mkdir()

    @cached_property
    def npz(self) -> Path:
        np.savez(path := self.folder / "images.npz", x_train=self.images, y_train=self.labels)
        return path

    @cached_property
    def idx(self) -> Path:
        (path := self.folder / "idx").mkdir()
        for kind, array in {"images": self.images, "labels": self.labels}.items():
            header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
            (path / f"train-{kind}-idx{array.ndim}-ubyte").write_bytes(header + array.tobytes())
        return path

    @cached_property
    def cifar(self) -> Path:
        """Colour images of 32x32, in one batch of the binary version."""
        (path := self.folder / "cifar").mkdir()
        planes = np.pad(self.images, ((0, 0), (2, 2), (2, 2))).reshape(self.size, -1)
        np.hstack([self.labels[:, None], planes, planes // 2, planes // 3]).tofile(path / "data_batch_1.bin")
        return path

    @cached_property
    def folders(self) -> Path:
        for label in range(CLASSES):
            (self.folder / "classes" / str(label)).mkdir(parents=True)
        for name, image in zip(self._names(), self.images, strict=True):
            Image.fromarray(image).save(self.folder / "classes" / name)
        return self.folder / "classes"

    @cached_property
    def csv(self) -> Path:
        rows = (f"{self.folders.name}/{name},{Path(name).parent}\n" for name in self._names())
        (path := self.folder / "labels.csv").write_text("file,label\n" + "".join(rows))
        return path

    @cached_property
    def run(self) -> Path:
        """A finished search on a simulated cluster."""
        path = self.folder / "run"
        settings = resolve("search", {"strategy": "random", "trials": self.size, "out": str(path)})
        pool = SimulatedPool(self.size // 100, lambda job: modelled(job, 30))
        run_search(settings, load_data(settings), pool, Display(quiet=True))
        return path

    def _names(self) -> list[str]:
        return [f"{label}/{number}.png" for number, label in enumerate(self.labels)]
