import numpy as np
import pytest
from safetensors.numpy import save_file

from hpcnas.architecture import Task, parse
from hpcnas.data import Preprocessing
from hpcnas.data.scaling import Scaling
from hpcnas.runs import saved_model
from hpcnas.runs.model_card import ModelCard
from hpcnas.training.backend import detect
from hpcnas.training.network import Network


@pytest.fixture
def saved(tmp_path):
    """Saves a network with random weights, and gives its folder."""

    def make(architecture, shape=(4, 4, 1), names=("a", "b", "c")):
        random, weights = np.random.default_rng(0), {}
        for link, stage in Network(parse(architecture), Task(shape, len(names)), 128, detect()).chain:
            for name, each in (stage.params | stage.moments).items():
                spread = 1 / np.sqrt(np.prod(each.shape[:-1])) if name == "kernel" else 0.3
                values = random.normal(name == "scale", spread, each.shape)
                weights[f"{link.owner}.{name}"] = np.float32(0.5 + abs(values) if name == "var" else values)
        save_file(weights, tmp_path / "random.safetensors")
        mean, std = [100.0, 120.0, 140.0][: shape[2]], [50.0, 60.0, 70.0][: shape[2]]
        card = ModelCard(architecture, list(names), Preprocessing(*shape), Scaling(mean, std))
        saved_model.save(tmp_path / "run" / "best", card, tmp_path / "random.safetensors")
        return tmp_path / "run"

    return make
