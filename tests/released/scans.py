"""The 12-bit images that the stored runs were trained on. Changing this would orphan those runs."""

import numpy as np
from PIL import Image


def write_scans(folder):
    """Writes 240 noisy 16-bit PNGs of three classes, of which some are copies, and returns their pixels."""
    random, labels = np.random.RandomState(0), np.arange(240) // 80
    images = random.randint(0, 3000, (240, 12, 12)).astype(np.uint16)
    images[np.arange(240), 4 * labels] += 1000
    images[1::8] = images[::8]
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / "abc"[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / "abc"[label] / f"{number:03}.png")
    return images
