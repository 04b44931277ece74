"""The peers' training loop: eager PyTorch, channels-last, with the data as tensors in memory."""

import timeit
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from benchmarks.race.clock import Progress
from benchmarks.race.cpu import has_bfloat16
from benchmarks.throughput import with_torch
from benchmarks.throughput.workload import slices
from hpcnas.architecture import Architecture, Task
from hpcnas.data import Dataset
from hpcnas.training.recipes import RECIPES, Recipe

MUON = RECIPES["default"]
ADAMW = replace(MUON, optimiser="adam", lr=3e-3, wd=0.05)

_USUAL_STEPS = 1000  # stands in for the length of a training that only the clock ends


def _precision(device: str = "cpu") -> torch.autocast:
    return torch.autocast(device, torch.bfloat16, device == "cuda" or has_bfloat16())


class Split(NamedTuple):
    x: torch.Tensor  # [N, H, W, C] as stored, with a border of repeated edge pixels
    y: torch.Tensor
    mean: torch.Tensor  # [W, C], since a whole row is scaled faster than a pixel at a time
    std: torch.Tensor
    shift: int  # the border's width

    def standardised(self, x: torch.Tensor) -> torch.Tensor:
        """Returns a batch of the stored images as the network's input."""
        return (x - self.mean).div_(self.std).permute(0, 3, 1, 2)

    def batches(self, batch: int, flip: float) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Yields shuffled epochs for ever. Each image is shifted at random, and a share of them mirrored."""
        count, device, batch = len(self.y), self.y.device, min(batch, len(self.y))
        height, (width, channels) = self.x.shape[1] - 2 * self.shift, self.mean.shape
        crops = self.x.flatten(2).unfold(1, height, 1).unfold(2, width * channels, channels)
        while True:
            for chosen in torch.randperm(count, device=device)[: count // batch * batch].split(batch):
                top, left = torch.randint(2 * self.shift + 1, (2, batch), device=device)
                x = crops[chosen, top, left].reshape(batch, height, width, channels)
                mirrored = x[: round(flip * batch)]  # a batch's order is random already
                mirrored.copy_(mirrored.flip(2))
                yield self.standardised(x), self.y[chosen]


def load_split(data: Dataset, indices: np.ndarray, shift: int = 0, device: str = "cpu") -> Split:
    """Shuffled, so that its first images are a fair sample. In NumPy, since OpenMP would not survive fork."""
    indices, scaling = np.random.default_rng(0).permutation(indices), data.scaling()
    x = np.pad(data.images[indices], [(0, 0), (shift, shift), (shift, shift), (0, 0)], "edge")
    rows = (np.tile(np.float32(each), (data.shape[1], 1)) for each in (scaling.mean, scaling.std))
    arrays = x if x.dtype == np.uint8 else x.astype(np.float32), data.labels[indices].astype(np.int64), *rows
    return Split(*(torch.from_numpy(each).to(device) for each in arrays), shift)


def peak_flops() -> float:
    """A second's worth of matrix products, which no network's training exceeds."""
    x = torch.ones(512, 512)
    with _precision():
        return 2 * len(x) ** 3 / min(timeit.repeat(lambda: x @ x, number=1, repeat=10))


class Learner:
    def __init__(self, model: nn.Module, recipe: Recipe, device: str = "cpu") -> None:
        self.model = model.to(device, memory_format=torch.channels_last)
        self.recipe, self.device = recipe, device

    @classmethod
    def of(cls, architecture: Architecture, task: Task, recipe: Recipe) -> Self:
        layers = (with_torch.modules(each.layer, each.input) for each in architecture.place(task))
        model = nn.Sequential(*(module for modules in layers for module in modules))
        return cls(model, recipe.overridden(architecture.learning))

    def train(self, split: Split, progress: Progress) -> Iterator[float]:
        """Yields the progress after each step, until that is 1."""
        optimisers, share = self._optimisers(), 0.0
        for x, y in split.batches(self.recipe.batch, self.recipe.flip):
            with _precision(self.device):
                loss = functional.cross_entropy(self.model(x), y, label_smoothing=self.recipe.smoothing)
            loss.backward()
            for optimiser in optimisers:
                for group in optimiser.param_groups:
                    group["lr"] = self.recipe.learning_rate(share, min(progress.steps, _USUAL_STEPS))
                with _precision(self.device):  # for Muon's matrix products
                    optimiser.step()
                optimiser.zero_grad()
            yield (share := progress.advance())
            if share == 1:
                return

    def accuracy(self, split: Split, most: int | None = None) -> float:
        x, y = split.x[:most], split.y[:most]
        self.model.eval()
        with torch.inference_mode(), _precision(self.device):
            batches = (split.standardised(x[part]) for part in slices(len(x), self.recipe.batch))
            answers = [self.model(batch).argmax(1) for batch in batches]
        self.model.train()
        return (torch.cat(answers) == y).double().mean().item()

    def _optimisers(self) -> list[torch.optim.Optimizer]:
        if self.recipe.optimiser == "muon":
            return with_torch.optimisers(self.model, self.recipe)
        weights = list(self.model.parameters())
        kernels = {"params": [each for each in weights if each.ndim > 1], "weight_decay": self.recipe.wd}
        vectors = {"params": [each for each in weights if each.ndim == 1], "weight_decay": 0}
        return [torch.optim.AdamW([kernels, vectors], fused=True)]
