"""The no-search peer: a ResNet-9 that trains on the training and validation images for the whole budget.

Its layers and its recipe are spelt out here, so that it stays the same when hpcnas changes.
"""

import time
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from benchmarks.race.cell import Cell, Result, answer
from benchmarks.race.clock import Progress
from benchmarks.race.torch_training import MUON, Learner, load_split
from benchmarks.throughput.with_torch import Function, Skipped
from hpcnas.cluster.devices import own_cores

RECIPE = replace(MUON, optimiser="muon", lr=1e-2, batch=128, decay=True, wd=0.3, smoothing=0.1)
_SIDE = 32  # what the last three stages are made for


def conv_bn(inputs: int, filters: int, pool: bool = False) -> nn.Module:
    convolution = nn.Conv2d(inputs, filters, 3, padding=1, bias=False)
    return nn.Sequential(convolution, *[nn.MaxPool2d(2)] * pool, nn.BatchNorm2d(filters), nn.ReLU(True))


def network(shape: tuple[int, int, int], classes: int, width: int) -> tuple[nn.Module, str]:
    """Returns the network and its description. Each doubling of the images' side adds a first stage."""
    first_stages = max(1, (min(shape[:2]) // _SIDE).bit_length())
    layers, words, inputs = [], [], shape[2]
    for filters in [width] * first_stages + [2 * width, 4 * width]:
        layers.append(conv_bn(inputs, filters, pool=True))
        words.append(f"convbn({filters},pool=2)")
        if filters > width:
            layers.append(Skipped(conv_bn(filters, filters), conv_bn(filters, filters)))
            words.append("res")
        inputs = filters
    head = Function(lambda x: x.amax((2, 3))), nn.Linear(inputs, classes)
    return nn.Sequential(*layers, *head), " ".join([*words, "globalmax"])


def train_and_test(cell: Cell) -> Result:
    torch.set_num_threads(len(own_cores()))
    torch.manual_seed(cell.seed)
    torch.backends.cudnn.benchmark = True
    data, device = cell.dataset(), "cuda" if cell.gpu else "cpu"
    train = load_split(data, np.concatenate([data.train, data.val]), cell.shift, device)
    test = load_split(data, data.test, device=device)
    model, description = network(data.shape, len(data.class_names), cell.width)
    learner = Learner(model, replace(RECIPE, flip=0.5 * cell.flip), device)
    progress = Progress(cell.deadline, RECIPE.batch, len(test.y))
    for _ in learner.train(train, progress):
        pass
    accuracy = learner.accuracy(test)
    print(f"{progress.step} steps, {time.process_time():.0f} s of CPU time")
    return {
        "trials": 0,
        "test_accuracy": accuracy,
        "params": sum(weight.numel() for weight in model.parameters()),
        "epochs": progress.step * RECIPE.batch / len(train.y),
        "architecture": description,
    }


if __name__ == "__main__":
    answer(train_and_test)
