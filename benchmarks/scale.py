"""Whether rank 0 keeps up: python -m benchmarks.scale --out FILE.csv

Training is simulated throughout. Each measure is appended to the CSV when it ends, and is not run again.
  ranks      64 real MPI ranks that sleep for 10 s a trial
  simulated  many workers and 30 s trials on a virtual clock, to which rank 0's real time is charged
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
from random import Random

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
    "workers",
    "trials",
    "filling_s",
    "idle_share",
    "ms_a_result_early",
    "ms_a_result_late",
    "continue_s",
)
ASYNCHRONOUS = [name for name in STRATEGIES if not name.endswith("-sync")]


def idle_shares(folder: Path, workers: int) -> dict[str, float]:
    """Returns the seconds until every worker has had a trial, and the idle share from then to the last."""
    history = Run(folder).history
    starts = sorted(order.started_s for order in history.begun("search"))
    first, last = starts[workers - 1], starts[-1]
    # A trial that is still running has been busy throughout.
    spans = [(order.started_s, last) for order in history.running("search").values()]
    spans += [
        (trial.started_s, trial.started_s + trial.train_s) for trial in history.finished("search").values()
    ]
    busy = sum(max(min(ended, last) - max(began, first), 0) for began, ended in spans)
    return {"filling_s": first - starts[0], "idle_share": 1 - busy / (workers * (last - first))}


def space_for(strategy: str) -> str:
    return "metabuilder" if strategy.startswith("q-") else "default"


def with_ranks(strategy: str, folder: Path, given: argparse.Namespace) -> dict:
    trials = 64 * 6
    command = [*shlex.split(given.launcher), "-n", 65, sys.executable, "-m", "hpcnas", "--trainer", TRAINER]
    command += ["--strategy", strategy, "--space", space_for(strategy), "--trials", trials, "--out", folder]
    environment = os.environ | {"SLEEP": "[10]"}
    subprocess.run(list(map(str, command)), env=environment, stdout=subprocess.DEVNULL, check=True)
    return {"workers": 64, "trials": trials, **idle_shares(folder, 64)}


def simulated(strategy: str, folder: Path, given: argparse.Namespace) -> dict:
    """Stops the run at its last trial, then times continuing it as far as the next dispatch."""
    settings = resolve(
        "search", {"strategy": strategy, "space": space_for(strategy), "trials": 10**7, "out": str(folder)}
    )
    clock, dispatched = time.process_time if given.cpu_time else time.perf_counter, []

    random = Random(0)

    def pretend(job):
        dispatched.append(clock())
        if len(dispatched) > given.trials:
            raise Stopped("enough")
        return modelled(job, 30 * (1 + given.spread * random.uniform(-1, 1)))

    def run_until_stopped() -> float:
        began = clock()
        try:
            run_search(
                settings,
                load_data(settings),
                SimulatedPool(given.workers, pretend, clock),
                Display(quiet=True),
            )
        except Stopped:
            return dispatched[-1] - began
        raise RuntimeError("the strategy ran out of networks")

    def ms_a_result(end: int) -> float:
        window = given.trials // 20
        return 1000 * (dispatched[end] - dispatched[end - window]) / window

    run_until_stopped()
    early, late = ms_a_result(given.trials // 10), ms_a_result(given.trials)
    found = {"workers": given.workers, "trials": given.trials, **idle_shares(folder, given.workers)}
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
    parser.add_argument("--workers", type=int, default=10_000, help="of the simulated runs")
    parser.add_argument("--spread", type=float, default=0, help="of a simulated trial's time, as a share")
    parser.add_argument("--cpu-time", action="store_true", help="charge that alone, as on a busy machine")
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
