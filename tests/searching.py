import pytest

from hpcnas.cluster.simulated import SimulatedPool
from hpcnas.config.resolving import resolve
from hpcnas.engine.progress import Display
from hpcnas.workflow.loading import load_for_search
from hpcnas.workflow.search import run_search
from hpcnas.workflow.train import run_training
from tests.simulating import modelled


@pytest.fixture
def search(stripes, tmp_path):
    """Runs a command on a simulated cluster, by default on the stripes and into the folder `run`."""

    def run(workers=3, pretend=modelled, pool=None, command="search", on_gpus=False, **given):
        settings = resolve(command, {"data": stripes, "out": str(tmp_path / "run")} | given)
        carry_out = run_search if command == "search" else run_training
        data = load_for_search(settings, on_gpus=on_gpus)
        return carry_out(settings, data, pool or SimulatedPool(workers, pretend), Display(True))

    return run
