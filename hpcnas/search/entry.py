"""The one way into a run, for the command line and for Python."""

from typing import Any

from hpcnas.cluster.local import LocalPool
from hpcnas.cluster.protocol import Pool
from hpcnas.data import Dataset
from hpcnas.report import write_closing_report
from hpcnas.runs.folder import Run
from hpcnas.runs.summary import summarise
from hpcnas.search.display import Display
from hpcnas.search.opening import load_data
from hpcnas.search.search_run import run_search
from hpcnas.search.settling import settle
from hpcnas.search.train_run import run_training


def start_run(
    command: str,
    given: dict[str, Any],
    pool: Pool | None,
    launched: float,
    display: Display,
    data: Dataset | None = None,
) -> Run:
    """`command` is search or train. Without a pool of ranks, the workers are processes of this machine."""
    settings = settle(command, given)
    pool = pool or LocalPool(launched, settings.workers, settings.seeds if command == "train" else None)
    carry_out = run_search if command == "search" else run_training
    run = carry_out(settings, load_data(settings, data), pool, display)
    display.say(summarise(run))
    write_closing_report(run, display.say)
    return run
