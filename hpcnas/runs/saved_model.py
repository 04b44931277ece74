"""`best/`: a trained network, with all that it takes to use it."""

import shutil
from pathlib import Path

from hpcnas.atomic import write_atomically
from hpcnas.errors import InputError
from hpcnas.runs.folder import read_versioned, write_versioned
from hpcnas.runs.model_card import ModelCard

WEIGHTS = "weights.safetensors"


def save(folder: Path, card: ModelCard, weights: Path) -> None:
    """The folder is swapped in whole, so a card never lies beside another network's weights."""
    new, old = (folder.with_name(f".{folder.name}.{age}") for age in ("new", "old"))
    write_atomically(new / WEIGHTS, weights.read_bytes())
    write_versioned(new / "model.json", card.to_json())
    if folder.exists():
        shutil.rmtree(old, ignore_errors=True)
        folder.rename(old)
    new.rename(folder)
    shutil.rmtree(old, ignore_errors=True)


def read_card(folder: Path) -> ModelCard:
    if not (folder / "model.json").is_file():
        raise InputError(f"{folder} holds no trained model")
    return ModelCard.from_json(read_versioned(folder / "model.json"))
