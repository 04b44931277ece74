"""Prepares the train command to go on from a saved model, on other images and perhaps other classes."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save

from hpcnas.architecture.blocks import Resize
from hpcnas.architecture.blocks.backbone import COLOURS
from hpcnas.config.settings import Settings, validate
from hpcnas.data import Dataset, store, training_record
from hpcnas.data.contents import SPLITS
from hpcnas.errors import InputError
from hpcnas.model import Model, load
from hpcnas.model.calibration import with_temperature
from hpcnas.runs import saved_model
from hpcnas.runs.info import read_info
from hpcnas.workflow.loading import load_data
from hpcnas.workflow.train import Start

_LEARNING_RATE = 0.3  # of the model's own, which would make it forget what it knows


class FineTuning:
    """A saved model, from which the train command takes its settings, its splits and its first weights."""

    def __init__(self, folder: str) -> None:
        self._folder = saved_model.find(Path(folder).expanduser().resolve())
        self._model: Model = load(self._folder)

    def settings(self, given: dict[str, Any]) -> dict[str, Any]:
        """Adds the model's architecture and image size to the settings that were given."""
        out = Path(given["out"]).expanduser().resolve() if given.get("out") else None
        if out in (self._folder, self._folder.parent):
            raise InputError(
                "fine-tuning makes a new run, and leaves the model as it is: choose another --out"
            )
        if "data" not in given and not (out and read_info(out)):
            raise InputError("fine-tuning needs images to go on with: name them with --data")
        height, width, _ = self._model.task.shape
        if given.get("image_size") and validate(given).image_size != (height, width):
            raise InputError(f"the model takes images of {height}x{width}: leave --image-size out")
        architecture = _for_fine_tuning(self._model.members[0], validate(given).with_preset())
        return given | {
            "model": str(self._folder),
            "architecture": architecture,
            "image_size": (height, width),
        }

    def load_data(self, settings: Settings) -> Dataset:
        """Loads the new data, with the model's training images kept out of any split that is drawn."""
        record = self._record_of_training()
        if record is None:
            dataset = load_data(settings)
            if len(np.unique(store.read(dataset.folder)[1]["split"])) == len(SPLITS):
                return dataset
            raise InputError(
                f"{self._folder} stems from a release that did not record its training images, and their "
                "data is not at hand, so a split drawn now might test on them. Give the run's folder with "
                "its data in place, or new data that has its own train, val and test splits"
            )
        return load_data(settings, trained_on=training_record.cached(record))

    def starts(self, settings: Settings, data: Dataset) -> list[Start]:
        """Returns what the trainings begin with: the model, or each member of an ensemble."""
        members = self._model.members
        return [Start(_for_fine_tuning(member, settings), _start_weights(member, data)) for member in members]

    def _record_of_training(self) -> bytes | None:
        """Reads the model's record. For format 1, it is made from the run's data, if that is at hand."""
        if (self._folder / saved_model.TRAINED_ON).is_file():
            return (self._folder / saved_model.TRAINED_ON).read_bytes()
        run = next((folder for folder in self._folder.parents[:2] if read_info(folder)), None)
        if not run or not (info := read_info(run)) or info.settings.get("model"):
            return None
        names = ("data", "image_size", "val_size", "train_size", "split_seed", "recipe")
        settings = validate({name: info.settings[name] for name in names} | {"out": str(run)})
        try:
            data = load_data(settings)
        except InputError:
            return None
        saw_val = info.command == "train" and settings.full_recipe().train_on_val
        indices = np.union1d(data.train, data.val) if saw_val else data.train
        return data.record_of_training(indices) if data.fingerprint == info.data.fingerprint else None


def _for_fine_tuning(model: Model, settings: Settings) -> str:
    """Lowers the learning rate, and drops the augmentation, which was chosen for other images and labels."""
    architecture, recipes_rate = model.architecture, settings.full_recipe().lr
    learning = architecture.learning
    rate = float(f"{_LEARNING_RATE * min(learning.lr or recipes_rate, recipes_rate):.2g}")
    return str(replace(architecture, learning=type(learning)(lr=rate, wd=learning.wd)))


def _start_weights(model: Model, data: Dataset) -> bytes:
    """Returns a file of the weights without their calibration, fitted to the data's channels and classes."""
    weights = with_temperature(model.weights, 1 / model.card.temperature)
    if data.shape[2] != model.task.shape[2]:
        weights |= _for_channels(model, data.shape[2])
    known = {name: column for column, name in enumerate(model.class_names)}
    for part in ("output.kernel", "output.bias"):
        # A class that the model knows keeps its weights, and a new one starts from zero.
        padded = np.concatenate([weights[part], np.zeros_like(weights[part][..., :1])], axis=-1)
        weights[part] = padded[..., [known.get(name, -1) for name in data.class_names]]
    return save({name: np.ascontiguousarray(array) for name, array in weights.items()})


def _for_channels(model: Model, channels: int) -> dict[str, np.ndarray]:
    """Spreads the first kernel over other channels, so that it answers a grey image as it did."""
    layers = model.architecture.layers
    first = next((place for place, layer in enumerate(layers) if not isinstance(layer, Resize)), 0)
    for name in f"{first}.kernel", f"{first}.{COLOURS}.kernel":
        kernel = model.weights.get(name)
        if kernel is not None and kernel.ndim == 4 and kernel.shape[2] == model.task.shape[2]:
            return {name: np.repeat(kernel.sum(2, keepdims=True) / channels, channels, axis=2)}
    raise InputError(f"the model takes {model.task.shape[2]} channels, and these images have {channels}")
