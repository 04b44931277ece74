"""What the two pretrained peers share: their weights, and batches as those weights expect them."""

from collections.abc import Iterator

import numpy as np
import torch
from torch.nn import functional

from benchmarks.race.cell import Cell
from benchmarks.race.cpu import has_bfloat16
from hpcnas.cluster.devices import own_cores
from hpcnas.data import Dataset

DINOV2, RESNET = "facebook/dinov2-small", "timm/resnet18.a1_in1k"
_MEAN, _STD = (
    255 * torch.tensor(each).view(3, 1, 1) for each in ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
)


def start(cell: Cell) -> tuple[Dataset, np.ndarray, str]:
    """Returns the data, its training and validation images in random order, and the device."""
    torch.set_num_threads(len(own_cores()))
    torch.manual_seed(cell.seed)
    data = cell.dataset()
    train = np.random.default_rng(cell.seed).permutation(np.concatenate([data.train, data.val]))
    return data, train, "cuda" if cell.gpu else "cpu"


def precision(device: str) -> torch.autocast:
    return torch.autocast(device, torch.bfloat16, device == "cuda" or has_bfloat16())


def as_input(data: Dataset, indices: np.ndarray, side: int, device: str) -> torch.Tensor:
    """Returns 8-bit images, grey or in colour, at this size and on ImageNet's scale."""
    x = torch.from_numpy(data.images[indices]).to(device).permute(0, 3, 1, 2).float()
    x = functional.interpolate(x, (side, side), mode="bilinear", antialias=True)
    return ((x - _MEAN.to(device)) / _STD.to(device)).contiguous(memory_format=torch.channels_last)


def batches(indices: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (indices[first : first + size] for first in range(0, len(indices), size))
