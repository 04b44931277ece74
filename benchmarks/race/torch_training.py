"""The Optuna peer's training loop: eager PyTorch, channels-last, with the data as tensors in memory."""

import timeit
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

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

_precision = partial(torch.autocast, "cpu", torch.bfloat16, has_bfloat16())


class Split(NamedTuple):
    x: torch.Tensor  # [N, H, W, C], standardised
    y: torch.Tensor


def load_split(data: Dataset, indices: np.ndarray) -> Split:
    """Shuffled, so that its first images are a fair sample. In NumPy, since OpenMP would not survive fork."""
    indices = np.random.default_rng(0).permutation(indices)
    x = data.images[indices].astype(np.float32)
    x -= np.float32(data.scaling().mean)
    x /= np.float32(data.scaling().std)
    return Split(torch.from_numpy(x), torch.from_numpy(data.labels[indices].astype(np.int64)))


def peak_flops() -> float:
    """A second's worth of matrix products, which no network's training exceeds."""
    x = torch.ones(512, 512)
    with _precision():
        return 2 * len(x) ** 3 / min(timeit.repeat(lambda: x @ x, number=1, repeat=10))


class Learner:
    def __init__(self, architecture: Architecture, task: Task, recipe: Recipe) -> None:
        self.recipe = recipe.overridden(architecture.learning)
        layers = (with_torch.modules(each.layer, each.input) for each in architecture.place(task))
        self.model = nn.Sequential(*(module for modules in layers for module in modules))
        self.model.to(memory_format=torch.channels_last)

    def train(self, split: Split, progress: Progress) -> Iterator[float]:
        """Yields the progress after each step, until that is 1."""
        optimisers, share = self._optimisers(), 0.0
        for x, y in self._batches(split):
            with _precision():
                loss = functional.cross_entropy(self._logits(x), y, label_smoothing=self.recipe.smoothing)
            loss.backward()
            for optimiser in optimisers:
                for group in optimiser.param_groups:
                    group["lr"] = self.recipe.learning_rate(share, len(split.y) // len(y))
                optimiser.step()
                optimiser.zero_grad()
            yield (share := progress.advance())
            if share == 1:
                return

    def accuracy(self, split: Split, most: int | None = None) -> float:
        x, y = split.x[:most], split.y[:most]
        self.model.eval()
        with torch.inference_mode(), _precision():
            answers = [self._logits(x[part]).argmax(1) for part in slices(len(x), self.recipe.batch)]
        self.model.train()
        return (torch.cat(answers) == y).double().mean().item()

    def _logits(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(x.permute(0, 3, 1, 2))

    def _optimisers(self) -> list[torch.optim.Optimizer]:
        if self.recipe.optimiser == "muon":
            return with_torch.optimisers(self.model, self.recipe)
        weights = list(self.model.parameters())
        kernels = {"params": [each for each in weights if each.ndim > 1], "weight_decay": self.recipe.wd}
        vectors = {"params": [each for each in weights if each.ndim == 1], "weight_decay": 0}
        return [torch.optim.AdamW([kernels, vectors], fused=True)]

    def _batches(self, split: Split) -> Iterator[Split]:
        batch = min(self.recipe.batch, len(split.y))
        while True:
            for chosen in torch.randperm(len(split.y))[: len(split.y) // batch * batch].split(batch):
                x = split.x.index_select(0, chosen)
                mirrored = x[: round(self.recipe.flip * batch)]  # a batch's order is random already
                mirrored.copy_(mirrored.flip(2))
                yield Split(x, split.y[chosen])
