"""The files of a saved model, such as `best/`: a trained network, with all that it takes to use it."""

from pathlib import Path
from typing import TYPE_CHECKING

from hpcnas.errors import InputError
from hpcnas.runs.formats import read_versioned, versioned

if TYPE_CHECKING:
    from hpcnas.runs.model_card import ModelCard

BEST, ENSEMBLE = "best", "ensemble"  # in a run's folder
CARD = "model.json"
WEIGHTS = "weights.safetensors"
TRAINED_ON = "trained-on.bin"  # recognises its training images, so that fine-tuning never tests on them


def files(card: ModelCard, weights: bytes, trained_on: bytes | None) -> dict[str, bytes]:
    """Returns a model's files by name. The card is last, since it marks the model as complete."""
    record = {} if trained_on is None else {TRAINED_ON: trained_on}
    return {WEIGHTS: weights, **record, CARD: versioned(card.to_json())}


def find(folder: Path) -> Path:
    """Returns the folder of the model that is meant: a run's `best/`, or else the folder itself."""
    return folder / BEST if (folder / BEST / CARD).is_file() else folder


def read_card(folder: Path) -> ModelCard:
    """Reads the model.json in a folder."""
    from hpcnas.runs.model_card import ModelCard  # it brings in NumPy, which the status command does without

    if not (folder / CARD).is_file():
        raise InputError(f"{folder} holds no trained model")
    return ModelCard.from_json(read_versioned(folder / CARD))
