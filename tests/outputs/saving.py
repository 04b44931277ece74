import numpy as np
import pytest
from safetensors.numpy import save

from hpcnas.architecture import Task, parse
from hpcnas.data import Preprocessing
from hpcnas.data.scaling import Scaling
from hpcnas.runs import saved_model
from hpcnas.runs.model_card import ModelCard
from hpcnas.training.variables import Variables


def random_weights(variables):
    """Draws every weight and statistic away from its initial value, so that leaving one out shows."""
    random, weights = np.random.default_rng(0), {}
    for name, variable in variables.all.items():
        part = variable.path[-1]
        spread = 1 / np.sqrt(np.prod(variable.shape[:-1])) if part == "kernel" else 0.3
        values = random.normal(part == "scale", spread, variable.shape)
        weights[name] = np.float32(0.5 + abs(values) if part == "var" else values)
    return weights


@pytest.fixture
def saved(tmp_path):
    """Saves a network with random weights, and gives its folder."""

    def make(architecture, shape=(4, 4, 1), names=("a", "b", "c"), dataset=None):
        shape = dataset.shape if dataset else shape
        weights = random_weights(Variables(parse(architecture), Task(shape, len(names))))
        mean, std = [100.0, 120.0, 140.0][: shape[2]], [50.0, 60.0, 70.0][: shape[2]]
        card = ModelCard(architecture, list(names), Preprocessing(*shape), Scaling(mean, std))
        if dataset:
            card = ModelCard(architecture, list(names), dataset.preprocessing, dataset.scaling())
        (best := tmp_path / "run" / "best").mkdir(parents=True, exist_ok=True)
        for name, content in saved_model.files(card, save(weights), b"").items():
            (best / name).write_bytes(content)
        return tmp_path / "run"

    return make
