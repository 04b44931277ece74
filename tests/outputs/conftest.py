import zlib
from pathlib import Path
from random import Random

import numpy as np
import pytest

from hpcnas import data
from hpcnas.cluster.simulated import SimulatedPool
from hpcnas.config.resolving import resolve
from hpcnas.engine.progress import Display
from hpcnas.training.job import FullJob, Outcome, ScoringJob
from hpcnas.workflow.search import run_search
from hpcnas.workflow.train import run_training
from tests.outputs.saving import saved  # noqa: F401
from tests.outputs.undrawn import undrawn  # noqa: F401


@pytest.fixture(autouse=True)
def isolated(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HPCNAS_CACHE", str(tmp_path_factory.getbasetemp() / "outputs-cache"))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")


def _pretend(job, names, test_accuracy, test_fitness):
    """Compiles for 1 s and trains for 3. Every fifth architecture or so diverges as a candidate."""
    if isinstance(job, ScoringJob):
        cells = [[0, 0, 1], [0, 1, 1], *([label, label, 2] for label in range(1, len(names)))]
        return Outcome("ok", test_fitness or test_accuracy, test_accuracy, validate_s=1, confusion=cells)
    random = Random(zlib.crc32(job.architecture.encode()))
    if isinstance(job, FullJob):
        Path(job.save_to).parent.mkdir(exist_ok=True)
        Path(job.save_to).touch()
        return Outcome(
            "ok", 0.95, 0.95, epochs=2, compile_s=1, train_s=3, curve=[[1, 0.9, 0.5], [2, 0.4, 0.95]]
        )
    if random.random() < 0.2:
        return Outcome("diverged", train_s=4, message="loss <b>not</b> finite")
    fitness = random.uniform(0.3, 0.7)
    return Outcome("ok", fitness, fitness, steps=job.steps, epochs=1, compile_s=1, train_s=3)


@pytest.fixture
def simulate(tmp_path):
    """Makes a finished run, without its report, on a simulated cluster."""

    def make(name="run", names=("a", "b", "c"), test_accuracy=0.9, test_fitness=None, workers=2, **settings):
        images = np.random.default_rng(0).integers(0, 256, (20 * len(names), 28, 28), np.uint8)
        dataset = data.from_arrays(images, list(names) * 20)
        command = "train" if "architecture" in settings else "search"
        budget = {"trials": 20, "strategy": "random"} if command == "search" else {}
        settled = resolve(command, budget | settings | {"out": str(tmp_path / name)})
        pool = SimulatedPool(workers, lambda job: _pretend(job, names, test_accuracy, test_fitness))
        return (run_search if command == "search" else run_training)(settled, dataset, pool, Display(True))

    return make
