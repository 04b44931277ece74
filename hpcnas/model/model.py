"""A saved model, ready to classify arrays and image files."""

import math
import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike
from safetensors import SafetensorError
from safetensors.numpy import load_file

from hpcnas.architecture import Architecture, Task, blocks, parse
from hpcnas.data import find_images
from hpcnas.data.arrays import as_array
from hpcnas.data.contents import Contents, Part
from hpcnas.errors import InputError
from hpcnas.model import latency
from hpcnas.runs.model_card import ModelCard, member_name, with_prefix
from hpcnas.runs.saved_model import TRAINED_ON, WEIGHTS, find, read_card

if TYPE_CHECKING:
    from hpcnas.model.classifier import Classifier, EnsembleClassifier
    from hpcnas.model.evaluation import Evaluation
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
    """A trained network or an ensemble of them, with what it takes to turn images into its input."""

    def __init__(self, card: ModelCard, weights: dict[str, np.ndarray], folder: Path | None = None) -> None:
        self.card, self.weights, self.folder = card, weights, folder
        self.class_names = card.class_names
        blocks.require(card.blocks)
        self.task = Task.of(card)
        self._architectures = tuple(parse(network.architecture) for network in card.networks().values())

    def __repr__(self) -> str:
        shape = "x".join(map(str, self.task.shape))
        return f"<Model of {self.task.classes} classes on {shape} images: {self.card.architecture}>"

    @property
    def architecture(self) -> Architecture:
        """The architecture of a single network. For an ensemble, it raises."""
        if self.card.members:
            raise InputError("this model is an ensemble, and has no one architecture: give the run's best/")
        return self._architectures[0]

    @cached_property
    def members(self) -> list[Model]:
        """The networks of an ensemble, whose logits it averages. A single network is its own only member."""
        if not self.card.members:
            return [self]
        return [
            Model(card, with_prefix(prefix, self.weights), self.folder)
            for prefix, card in self.card.networks().items()
        ]

    def probabilities(self, images: ArrayLike) -> np.ndarray:
        """Returns [images, classes], in the order of `class_names`, for images of any size and layout."""
        none = np.empty((0, self.task.classes), np.float32)
        return np.concatenate([none, *self._runner.probabilities(self._pixels(images))])

    def predict(self, images: ArrayLike) -> np.ndarray:
        """Returns each image's class name."""
        batches = self._runner.probabilities(self._pixels(images))
        return np.array(self.class_names)[[answer for batch in batches for answer in batch.argmax(1)]]

    def predict_files(self, paths: str | Path | Iterable[str | Path]) -> Iterator[Prediction]:
        """Yields an answer for every file and every image under a folder, reading them as it goes."""
        return (prediction for prediction, _ in self.file_probabilities(paths))

    def file_probabilities(
        self, paths: str | Path | Iterable[str | Path]
    ) -> Iterator[tuple[Prediction, np.ndarray | None]]:
        """Yields the same answers, each with every class's probability, or with None if it is unreadable."""
        paths = [paths] if isinstance(paths, str | Path) else paths
        return self._predictions([str(file) for path in paths for file in find_images(path)])

    def evaluate(
        self,
        data: str | Path | ArrayLike,
        labels: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Evaluation:
        """Scores the model on a data set's name or path, or on an array of images with their labels.

        A data set with a test split is scored on that. The intervals resample the `groups`, if there are any.
        """
        from hpcnas.model.evaluation import Evaluator, labelled_images

        is_path = isinstance(data, str | os.PathLike)
        if is_path != (labels is None) or (is_path and groups is not None):
            raise InputError("give a data set's name or path alone, or an array of images with their labels")
        with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            if labels is None:
                contents = labelled_images(cast(str | Path, data), Path(scratch), self.class_names)
            else:
                contents = Contents(
                    [Part("test", as_array(cast(np.ndarray, data), "images"), labels, groups)]
                )
            record = self.folder / TRAINED_ON if self.folder else None
            evaluator = Evaluator(self.card, self._runner.probabilities, self._runner.images_at_once, record)
            return evaluator.evaluate(contents)

    def embed(self, images: ArrayLike) -> np.ndarray:
        """Returns [images, features], which enter the output layer, for images of any size and layout."""
        width = sum(math.prod(network.place(self.task)[-1].input) for network in self._architectures)
        return np.concatenate(
            [np.empty((0, width), np.float32), *self._runner.features(self._pixels(images))]
        )

    def flax(self) -> tuple[Classifier | EnsembleClassifier, dict]:
        """Returns the model as a Flax module, and its variables.

        `module.apply(variables, images, training=False)` returns logits. The images are
        [batch, height, width, channels], as the ONNX file takes them.
        """
        import jax

        from hpcnas.model.classifier import Classifier, EnsembleClassifier

        classes, scaling, channels = self.task.classes, self.card.scaling, self.task.shape[-1]
        if not self.card.members:
            module = Classifier(self.architecture, classes, scaling=scaling, channels=channels)
            return module, jax.device_put(self._variables.nested(self.weights), may_alias=False)
        variables: dict[str, dict] = {}
        for number, member in enumerate(self.members):
            for collection, own in member.flax()[1].items():
                variables.setdefault(collection, {})[member_name(number)] = own
        return EnsembleClassifier(self._architectures, classes, scaling, channels), variables

    def export_onnx(self, file: str | Path) -> None:
        """Writes the model, with the scaling of its pixels, as an ONNX file."""
        try:
            from hpcnas.model.onnx_export import write_onnx
        except ModuleNotFoundError as error:
            raise InputError(f"exporting needs the 'onnx' extra: pip install onnx ({error})") from None
        for member in self.members:
            member._variables  # noqa: B018 (it refuses weights that do not fit)
        write_onnx(Path(file).expanduser(), self.card, self.weights)

    def latency(self) -> float:
        """Measures the seconds that the exported model takes for one image, on one core of this machine."""
        return latency.measure(self.card, self.weights)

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

        placed = [layer for network in self._architectures for layer in network.place(self.task)]
        return Runner(*self.flax(), placed)

    def _pixels(self, images: ArrayLike) -> np.ndarray:
        if isinstance(images, str | os.PathLike):
            raise InputError("this takes an array of images; for files and folders, use predict_files")
        return self.card.preprocessing.convert_arrays(images)

    def _predictions(self, files: list[str]) -> Iterator[tuple[Prediction, np.ndarray | None]]:
        from hpcnas.data.decode import decode_files

        # Unlike in a data set, a file over the limits stops nothing.
        decoded = zip(files, decode_files(files, self.card.preprocessing, excused=InputError), strict=True)
        for batch in batched(decoded, self._runner.images_at_once, strict=False):
            pixels = np.array([image for _, image in batch if isinstance(image, np.ndarray)])
            answers = (row for rows in self._runner.probabilities(pixels) for row in rows)
            for file, image in batch:
                if isinstance(image, InputError):
                    yield Prediction(file, None, None, str(image)), None
                else:
                    row = next(answers)
                    yield Prediction(file, self.class_names[row.argmax()], float(row.max())), row


def load(folder: str | Path) -> Model:
    """Loads the winner of the run in this folder. Its `best/` or `ensemble/` works too, wherever it is.

    It imports no code: a model with blocks of the user's own needs their module to be imported first.
    """
    folder = find(Path(folder).expanduser())
    try:
        return Model(read_card(folder), load_file(folder / WEIGHTS), folder.absolute())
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
