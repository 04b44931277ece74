import pytest

from hpcnas.cluster.simulated import SimulatedPool
from hpcnas.search import opening, search_run, settling, train_run
from hpcnas.search.display import Display
from tests.search.simulating import modelled


@pytest.fixture
def search(stripes, tmp_path):
    def run(workers=3, pretend=modelled, pool=None, command="search", **given):
        settings = settling.settle(command, {"data": stripes, "out": str(tmp_path / "run")} | given)
        carry_out = search_run.run_search if command == "search" else train_run.run_training
        return carry_out(
            settings, opening.load_data(settings), pool or SimulatedPool(workers, pretend), Display(True)
        )

    return run
