"""Writes two tasks that no starting network was designed for: python -m benchmarks.suite.invented FOLDER

scrambled.npz  Fashion-MNIST, read from FOLDER/fashion, with its pixels in one fixed random order.
echo.npz       Smooth noise whose right half repeats the left, rolled down by one of eight distances.
"""

import sys
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter

from hpcnas import data


def scrambled(folder, random):
    fashion = data.prepare(str(folder / "fashion"))
    images = np.asarray(fashion.images)
    images = images.reshape(len(images), -1)[:, random.permutation(images[0].size)].reshape(images.shape)
    splits = np.concatenate([fashion.train, fashion.val]), fashion.test
    return [(images[split], fashion.labels[split]) for split in splits]


def echo(count, random):
    labels = random.integers(8, size=count)
    left = gaussian_filter(random.standard_normal((count, 32, 16)), (0, 1.5, 1.5), mode="wrap")
    right = np.array([np.roll(half, 4 * label, 0) for half, label in zip(left, labels, strict=True)])
    both = np.concatenate([left, right], 2) / left.std() + random.standard_normal((count, 32, 32))
    return np.uint8((128 + 30 * both).clip(0, 255))[..., None], labels


if __name__ == "__main__":
    folder, random = Path(sys.argv[1]), np.random.default_rng(0)
    tasks = {"scrambled": scrambled(folder, random), "echo": [echo(20_000, random), echo(5000, random)]}
    for name, ((x_train, y_train), (x_test, y_test)) in tasks.items():
        np.savez(folder / f"{name}.npz", x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)
