"""The saved winner, ready to classify arrays and image files."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from safetensors import SafetensorError
from safetensors.numpy import load_file

from hpcnas.architecture import Task, parse
from hpcnas.atomic import write_atomically
from hpcnas.data import find_images
from hpcnas.errors import InputError
from hpcnas.runs.model_card import ModelCard
from hpcnas.runs.saved_model import WEIGHTS, read_card

if TYPE_CHECKING:
    from hpcnas.model.runner import Runner


class Prediction(NamedTuple):
    """The answer for one file. An unreadable one has no label or confidence, but an error."""

    file: str
    label: str | None
    confidence: float | None
    error: str | None = None


class Model:
    def __init__(self, card: ModelCard, weights: dict[str, np.ndarray]) -> None:
        self.card, self.weights = card, weights
        self.class_names = card.class_names
        self.architecture = parse(card.architecture)
        self.task = Task(card.preprocessing.shape, len(card.class_names))

    def __repr__(self) -> str:
        shape = "x".join(map(str, self.task.shape))
        return f"<Model of {self.task.classes} classes on {shape} images: {self.architecture}>"

    def probabilities(self, images: ArrayLike) -> np.ndarray:
        """[images, classes], in the order of `class_names`, for images of any size and layout."""
        none = np.empty((0, self.task.classes), np.float32)
        return np.concatenate([none, *self._runner.probabilities(self._pixels(images))])

    def predict(self, images: ArrayLike) -> np.ndarray:
        """Each image's class name."""
        batches = self._runner.probabilities(self._pixels(images))
        return np.array(self.class_names)[[answer for batch in batches for answer in batch.argmax(1)]]

    def predict_files(self, paths: str | Path | Iterable[str | Path]) -> Iterator[Prediction]:
        """An answer for every file, and for every image under a folder, with only a batch in memory."""
        paths = [paths] if isinstance(paths, str | Path) else paths
        return self._predictions([str(file) for path in paths for file in find_images(path)])

    def export_onnx(self, file: str | Path) -> None:
        try:
            from hpcnas.model.onnx_export import to_onnx
        except ModuleNotFoundError as error:
            raise InputError(f"exporting needs the 'onnx' extra: pip install onnx ({error})") from None
        path = Path(file).expanduser()
        if path.is_dir() or path.suffix.lower() != ".onnx":  # a slip must not overwrite the weights
            raise InputError(f"cannot export to {path}: give a file name that ends in .onnx")
        content = to_onnx(self).SerializeToString()
        try:
            write_atomically(path, content)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None

    @cached_property
    def _runner(self) -> "Runner":
        from hpcnas.model.runner import Runner

        return Runner(self)

    def _pixels(self, images: ArrayLike) -> np.ndarray:
        if isinstance(images, str | os.PathLike):
            raise InputError("this takes an array of images; for files and folders, use predict_files")
        return self.card.preprocessing.convert_arrays(images)

    def _predictions(self, files: list[str]) -> Iterator[Prediction]:
        from hpcnas.data.decode import decode_files

        # Unlike in a data set, a file over the limits stops nothing.
        decoded = zip(files, decode_files(files, self.card.preprocessing, excused=InputError), strict=True)
        while batch := list(islice(decoded, self._runner.batch)):
            pixels = np.array([image for _, image in batch if isinstance(image, np.ndarray)])
            answers = (row for rows in self._runner.probabilities(pixels) for row in rows)
            for file, image in batch:
                if isinstance(image, InputError):
                    yield Prediction(file, None, None, str(image))
                else:
                    row = next(answers)
                    yield Prediction(file, self.class_names[row.argmax()], float(row.max()))


def load(folder: str | Path) -> Model:
    """The winner of the run in this folder. Its `best/` folder works too, wherever it has been copied."""
    folder = Path(folder).expanduser()
    if (folder / "best" / "model.json").is_file():
        folder /= "best"
    try:
        return Model(read_card(folder), load_file(folder / WEIGHTS))
    except (OSError, SafetensorError, KeyError, TypeError) as error:
        raise InputError(f"the model in {folder} is damaged or incomplete: {error}") from None
