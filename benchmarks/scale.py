"""Whether rank 0 keeps up: python -m benchmarks.scale --out FILE.csv

Training is simulated throughout. Each measure is appended to the CSV when it ends, and is not run again.
  ranks      64 real MPI ranks that sleep for 10 s a trial
  simulated  1,024 workers and 30 s trials on a virtual clock, to which rank 0's real time is charged
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

from benchmarks.results_file import ResultsFile
from benchmarks.sleeping import TRAINER, modelled
from hpcnas.cluster.simulated import SimulatedPool
from hpcnas.config.resolving import resolve
from hpcnas.engine.progress import Display
from hpcnas.errors import Stopped
from hpcnas.runs.run import Run
from hpcnas.strategies import STRATEGIES
from hpcnas.workflow.loading import load_data
from hpcnas.workflow.search import run_search

COLUMNS = (
    "measure",
    "strategy",
    "trials",
    "idle_share",
    "ms_a_result_early",
    "ms_a_result_late",
    "continue_s",
)
ASYNCHRONOUS = [name for name in STRATEGIES if not name.endswith("-sync")]


def idle_share(folder: Path, workers: int) -> float:
    """From the first dispatch to the last. Idle is all but the time that a worker says it trained."""
    trials = Run(folder).history.finished("search").values()
    first, last = (pick(each.started_s for each in trials) for pick in (min, max))
    busy = sum(min(each.train_s, last - each.started_s) for each in trials)
    return 1 - busy / (workers * (last - first))


def space_for(strategy: str) -> str:
    return "metabuilder" if strategy.startswith("q-") else "default"


def with_ranks(strategy: str, folder: Path, given: argparse.Namespace) -> dict:
    trials = 64 * 6
    command = [*shlex.split(given.launcher), "-n", 65, sys.executable, "-m", "hpcnas", "--trainer", TRAINER]
    command += ["--strategy", strategy, "--space", space_for(strategy), "--trials", trials, "--out", folder]
    environment = os.environ | {"SLEEP": "[10]"}
    subprocess.run(list(map(str, command)), env=environment, stdout=subprocess.DEVNULL, check=True)
    return {"trials": trials, "idle_share": idle_share(folder, 64)}


def simulated(strategy: str, folder: Path, given: argparse.Namespace) -> dict:
    """Stops the run at its last trial, then times continuing it as far as the next dispatch."""
    settings = resolve(
        "search", {"strategy": strategy, "space": space_for(strategy), "trials": 10**7, "out": str(folder)}
    )
    dispatched: list[float] = []

    def pretend(job):
        dispatched.append(time.perf_counter())
        if len(dispatched) > given.trials:
            raise Stopped("enough")
        return modelled(job, 30)

    def run_until_stopped() -> float:
        began = time.perf_counter()
        try:
            run_search(settings, load_data(settings), SimulatedPool(1024, pretend, True), Display(quiet=True))
        except Stopped:
            return dispatched[-1] - began
        raise RuntimeError("the strategy ran out of networks")

    def ms_a_result(end: int) -> float:
        window = given.trials // 20
        return 1000 * (dispatched[end] - dispatched[end - window]) / window

    run_until_stopped()
    early, late = ms_a_result(given.trials // 10), ms_a_result(given.trials)
    found = {"trials": given.trials, "idle_share": idle_share(folder, 1024)}
    return found | {"ms_a_result_early": early, "ms_a_result_late": late, "continue_s": run_until_stopped()}


def main() -> None:
    measures = {"simulated": simulated, "ranks": with_ranks}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--measures", nargs="+", choices=measures, default=list(measures))
    parser.add_argument("--strategies", nargs="+", default=ASYNCHRONOUS)
    parser.add_argument("--trials", type=int, default=100_000, help="of the simulated runs")
    parser.add_argument("--launcher", default="mpirun")
    given = parser.parse_args()
    results = ResultsFile(given.out, COLUMNS)
    for measure, strategy in product(given.measures, given.strategies):
        if not results.find(cell := {"measure": measure, "strategy": strategy}):
            with tempfile.TemporaryDirectory() as folder:
                row = cell | measures[measure](strategy, Path(folder), given)
            results.append(row)
            print(row, flush=True)


if __name__ == "__main__":
    main()
