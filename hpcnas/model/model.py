"""The saved winner, ready to classify arrays and image files."""

import math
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

from hpcnas.architecture import Task, blocks, parse
from hpcnas.data import find_images
from hpcnas.errors import InputError
from hpcnas.runs.model_card import ModelCard
from hpcnas.runs.saved_model import WEIGHTS, find, read_card

if TYPE_CHECKING:
    from hpcnas.model.classifier import Classifier
    from hpcnas.model.runner import Runner
    from hpcnas.training.variables import Variables

_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"


class Prediction(NamedTuple):
    """The answer for one file. An unreadable one has no label or confidence, but an error."""

    file: str
    label: str | None
    confidence: float | None
    error: str | None = None


class Model:
    """A trained network, with what it takes to turn images into its input."""

    def __init__(self, card: ModelCard, weights: dict[str, np.ndarray]) -> None:
        self.card, self.weights = card, weights
        self.class_names = card.class_names
        blocks.require(card.blocks)
        self.architecture = parse(card.architecture)
        self.task = Task(card.preprocessing.shape, len(card.class_names))

    def __repr__(self) -> str:
        shape = "x".join(map(str, self.task.shape))
        return f"<Model of {self.task.classes} classes on {shape} images: {self.architecture}>"

    def probabilities(self, images: ArrayLike) -> np.ndarray:
        """Returns [images, classes], in the order of `class_names`, for images of any size and layout."""
        none = np.empty((0, self.task.classes), np.float32)
        return np.concatenate([none, *self._runner.probabilities(self._pixels(images))])

    def predict(self, images: ArrayLike) -> np.ndarray:
        """Returns each image's class name."""
        batches = self._runner.probabilities(self._pixels(images))
        return np.array(self.class_names)[[answer for batch in batches for answer in batch.argmax(1)]]

    def predict_files(self, paths: str | Path | Iterable[str | Path]) -> Iterator[Prediction]:
        """Yields an answer for every file and every image under a folder, with only a batch in memory."""
        paths = [paths] if isinstance(paths, str | Path) else paths
        return self._predictions([str(file) for path in paths for file in find_images(path)])

    def embed(self, images: ArrayLike) -> np.ndarray:
        """Returns [images, features], which enter the output layer, for images of any size and layout."""
        none = np.empty((0, math.prod(self.architecture.place(self.task)[-1].input)), np.float32)
        return np.concatenate([none, *self._runner.features(self._pixels(images))])

    def flax(self) -> tuple[Classifier, dict]:
        """Returns the network as a Flax module, and its variables.

        `module.apply(variables, images, training=False)` returns logits. The images are
        [batch, height, width, channels], as the ONNX file takes them.
        """
        import jax

        from hpcnas.model.classifier import Classifier

        module = Classifier(
            self.architecture, self.task.classes, scaling=self.card.scaling, channels=self.task.shape[-1]
        )
        return module, jax.device_put(self._variables.nested(self.weights), may_alias=False)

    def export_onnx(self, file: str | Path) -> None:
        """Writes the network, with the scaling of its pixels, as an ONNX file."""
        try:
            from hpcnas.model.onnx_export import write_onnx
        except ModuleNotFoundError as error:
            raise InputError(f"exporting needs the 'onnx' extra: pip install onnx ({error})") from None
        write_onnx(Path(file).expanduser(), self.card, self._variables, self.weights)

    @cached_property
    def _variables(self) -> Variables:
        from hpcnas.training.variables import Variables

        _start_jax()
        variables = Variables(self.architecture, self.task)
        if name := variables.mismatch(self.weights):
            raise InputError(f"the saved weights are not those of the saved architecture: see {name}")
        return variables

    @cached_property
    def _runner(self) -> Runner:
        from hpcnas.model.runner import Runner

        return Runner(*self.flax(), self.task)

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
    """Loads the winner of the run in this folder. Its `best/` folder works too, wherever it has been copied.

    It imports no code: a model with blocks of the user's own needs their module to be imported first.
    """
    folder = find(Path(folder).expanduser())
    try:
        return Model(read_card(folder), load_file(folder / WEIGHTS))
    except (OSError, SafetensorError, KeyError, TypeError) as error:
        raise InputError(f"the model in {folder} is damaged or incomplete: {error}") from None


def _start_jax() -> None:
    """Starts JAX without reserving most of a GPU's memory, which a later search's workers would need."""
    import jax

    if _PREALLOCATE not in os.environ:
        os.environ[_PREALLOCATE] = "false"
        try:
            jax.devices()
        finally:
            del os.environ[_PREALLOCATE]  # or the workers would inherit it
