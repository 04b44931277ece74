"""How many planted copies are found, and how many of a data set's own images are grouped.

python -m benchmarks.copies mnist fashion-mnist cifar10
"""

import argparse
import io
from collections.abc import Callable

import numpy as np
from PIL import Image

from hpcnas import data

PLANTED = 100  # copies of each kind


def as_bytes(values: np.ndarray) -> np.ndarray:
    return np.rint(values).clip(0, 255).astype(np.uint8)


def jpeg(image: np.ndarray, quality: int = 75) -> np.ndarray:
    file = io.BytesIO()
    Image.fromarray(image).save(file, "JPEG", quality=quality)
    return np.asarray(Image.open(file))


def resized(image: np.ndarray, side: int) -> np.ndarray:
    return np.asarray(Image.fromarray(image).resize((side, side)).resize(image.shape[1::-1]))


Changes = dict[str, Callable[[np.ndarray], np.ndarray]]

CHANGES: Changes = {
    "identical": np.copy,
    "jpeg": jpeg,
    "mirrored": np.fliplr,
    "flipped": np.flipud,
    "turned": lambda image: np.rot90(image, 1 if image.shape[0] == image.shape[1] else 2),
    "darker": lambda image: as_bytes(0.7 * image),
    "brighter": lambda image: as_bytes(1.2 * image),
    "offset": lambda image: as_bytes(image + 30.0),
    "contrast": lambda image: as_bytes(1.3 * (image - image.mean()) + image.mean()),
    "gamma": lambda image: as_bytes(255 * (image / 255) ** 0.8),
    "resized": lambda image: resized(image, 50),
    "noisy": lambda image: as_bytes(image + np.random.default_rng(image.sum()).normal(0, 3, image.shape)),
    "mirrored and brighter jpeg": lambda image: jpeg(as_bytes(1.1 * np.fliplr(image))),
}
HARSH_CHANGES: Changes = {
    "jpeg of quality 30": lambda image: jpeg(image, 30),
    "half the size": lambda image: resized(image, len(image) // 2),
    "overexposed": lambda image: as_bytes(1.5 * image),
    "shifted by a pixel": lambda image: np.roll(image, 1, axis=1),
    "rotated by 5 degrees": lambda image: np.asarray(
        Image.fromarray(image).rotate(5, Image.Resampling.BILINEAR)
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", help="8-bit grey or colour data sets of 1,800 images or more")
    changes = CHANGES | HARSH_CHANGES
    print("data", "images", "grouped", "largest group", *changes, sep=",")
    for source in parser.parse_args().data:
        dataset = data.prepare(source)
        images, labels, sizes = dataset.images, dataset.labels, np.bincount(dataset.groups)
        chosen = np.random.default_rng(0).permutation(len(images))[: len(changes) * PLANTED]
        copies = [
            change(np.asarray(images[index]).squeeze()).reshape(dataset.shape)
            for change, indices in zip(changes.values(), chosen.reshape(-1, PLANTED), strict=True)
            for index in indices
        ]
        groups = data.from_arrays(np.r_[images, copies], np.r_[labels, labels[chosen]]).groups
        found = (groups[len(images) :] == groups[chosen]).reshape(-1, PLANTED).sum(axis=1)
        print(dataset.name, len(images), sizes[sizes > 1].sum(), sizes.max(), *found, sep=",", flush=True)


if __name__ == "__main__":
    main()
