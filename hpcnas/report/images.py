"""images.html, the one page that shows the user's images. It is apart so that report.html can be shared."""

import base64
import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from hpcnas.data import Dataset
from hpcnas.data.scaling import Scaling
from hpcnas.model.predictions import Predictions
from hpcnas.report.rendering import render
from hpcnas.training.kept_arrays import example_indices

_MISTAKES = 40
_LONGEST_SIDE = 256


def images_page(
    name: str, data: Dataset, predictions: Predictions, examples: np.ndarray | None, scaling: Scaling
) -> bytes:
    """Returns the page of the most confident test mistakes, and of scaled `examples` from training."""
    names, answers, confidences = data.class_names, predictions.answers, predictions.confidences
    wrong = np.flatnonzero(answers != predictions.labels)
    worst = wrong[np.argsort(-confidences[wrong], kind="stable")[:_MISTAKES]]
    mistakes = [
        {
            "png": png,
            "file": file if isinstance(file := predictions.files[at], int) else Path(file).name,
            "path": file,
            "label": names[predictions.labels[at]],
            "answer": names[answers[at]],
            "confidence": confidences[at],
        }
        for at, png in zip(worst, _pictures(data.images[data.test[worst]]), strict=True)
    ]
    seen = []
    if examples is not None and examples.shape[3:] == data.shape[2:]:
        if data.images.dtype == np.uint8:  # back to their own colours
            examples = np.rint(examples * scaling.std + scaling.mean).clip(0, 255).astype(np.uint8)
        labels = data.labels[example_indices(data.train)]
        seen = [
            {"png": png, "label": names[label]}
            for png, label in zip(_pictures(examples), labels, strict=True)
        ]
    content = {"name": name, "data": data, "mistakes": mistakes, "wrong": len(wrong), "examples": seen}
    return render("images.html", content | {"is_deep": data.images.dtype != np.uint8})


def _pictures(images: np.ndarray) -> Iterator[str]:
    """Yields each image as a PNG in base64. Of other than three channels, it shows the first."""
    images = images if images.shape[3] == 3 else images[..., 0]
    for pixels in images:
        if pixels.dtype != np.uint8:
            known = pixels[np.isfinite(pixels)].astype(float)
            low, high = np.quantile(known, [0.01, 0.99]) if len(known) else (0, 1)
            pixels = (255 * np.nan_to_num((pixels - low) / (high - low or 1)).clip(0, 1)).astype(np.uint8)
        picture, png = Image.fromarray(pixels), io.BytesIO()
        picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        picture.save(png, "PNG")
        yield base64.b64encode(png.getvalue()).decode()
