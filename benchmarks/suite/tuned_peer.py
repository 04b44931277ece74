"""The fine-tuned peer: ResNet-18, trained with AdamW on training and validation images for the whole time.

It takes the highest resolution that allows ten epochs, or else 64 pixels.
"""

import time
from collections.abc import Iterator

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional

from benchmarks.race.cell import Cell, Result, answer
from benchmarks.race.clock import Progress
from benchmarks.suite.pretrained_peers import RESNET, as_input, batches, precision, start

_SIDES = range(64, 225, 32)
_BATCH, _EPOCHS, _RATE, _WARM_UP = 64, 10, 4e-3, 0.05
_SHIFT = 1 / 16  # of the side, where the task allows shifts


class BasicBlock(nn.Module):
    """Its parts have the names that timm saves them under."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        stride = width // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)
        projection = nn.Conv2d(inputs, width, 1, stride, bias=False), nn.BatchNorm2d(width)
        self.downsample = nn.Sequential(*projection[: 2 * (stride > 1)])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.downsample(x) + self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))).relu_()


def resnet18(classes: int) -> nn.Module:
    """Returns the pretrained network with a new output layer."""
    model = nn.Sequential()
    parts = {"conv1": nn.Conv2d(3, 64, 7, 2, 3, bias=False), "bn1": nn.BatchNorm2d(64), "relu": nn.ReLU(True)}
    parts["pool"] = nn.MaxPool2d(3, 2, 1)
    for stage, width in enumerate((64, 128, 256, 512), 1):
        parts[f"layer{stage}"] = nn.Sequential(
            BasicBlock(max(width // 2, 64), width), BasicBlock(width, width)
        )
    for name, part in parts.items():
        model.add_module(name, part)
    weights = load_file(hf_hub_download(RESNET, "model.safetensors"))
    model.load_state_dict({name: tensor for name, tensor in weights.items() if not name.startswith("fc.")})
    model.add_module("head", nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, classes)))
    return model


def train_and_test(cell: Cell) -> Result:
    data, train, device = start(cell)
    model = resnet18(len(data.class_names)).to(device, memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(model.parameters(), _RATE, weight_decay=0.05, fused=True)
    random, labels = np.random.default_rng(cell.seed), torch.from_numpy(data.labels.astype(np.int64))

    def step(indices: np.ndarray, side: int, rate: float) -> None:
        x = as_input(data, indices, side, device)
        if cell.flip:
            x[::2] = x[::2].flip(3)
        if cell.shift:
            most = round(_SHIFT * side)
            padded, corners = (
                functional.pad(x, [most] * 4, "replicate"),
                random.integers(2 * most + 1, size=(len(x), 2)),
            )
            for place, (top, left) in enumerate(corners):
                x[place] = padded[place, :, top : top + side, left : left + side]
        with precision(device):
            loss = functional.cross_entropy(model(x), labels[indices].to(device), label_smoothing=0.1)
        loss.backward()
        optimiser.param_groups[0]["lr"] = rate
        optimiser.step()
        optimiser.zero_grad()
        loss.item()  # a GPU has to finish, for the clock

    def epochs() -> Iterator[np.ndarray]:
        while True:
            yield from batches(random.permutation(train)[: max(len(train) // _BATCH, 1) * _BATCH], _BATCH)

    for _ in range(2):  # the first step sets kernels up
        began = time.time()
        step(train[:_BATCH], _SIDES[0], 0)
    needed_s = (time.time() - began) * _EPOCHS * len(train) / _BATCH / _SIDES[0] ** 2
    side = max(
        (side for side in _SIDES if time.time() + needed_s * side**2 < cell.deadline), default=_SIDES[0]
    )
    progress, share = Progress(cell.deadline, _BATCH, len(data.test)), 0.0
    for indices in epochs():
        step(indices, side, _RATE * min(share / _WARM_UP, (1 - share) / (1 - _WARM_UP)))
        if (share := progress.advance()) == 1:
            break

    model.eval()
    with torch.inference_mode(), precision(device):
        answers = [
            model(as_input(data, part, side, device)).argmax(1).cpu() for part in batches(data.test, 128)
        ]
    return {
        "trials": 0,
        "test_accuracy": float(np.mean(torch.cat(answers).numpy() == data.labels[data.test])),
        "params": sum(weight.numel() for weight in model.parameters()),
        "epochs": progress.step * _BATCH / len(train),
        "architecture": f"{RESNET}, fine-tuned, at {side} pixels",
    }


if __name__ == "__main__":
    answer(train_and_test)
