"""How each tool is started, and where its result is read."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path

from benchmarks.race.cell import RESULT_FILE, Cell, Result
from benchmarks.race.reference import reference_network
from benchmarks.results_file import read_rows
from hpcnas.architecture import Task
from hpcnas.cluster.devices import own_cores, place

LOG_FILE = "log.txt"
_FROM_SUMMARY = ("val_accuracy", "test_accuracy", "params", "epochs", "architecture")


def _timed(cell: Cell, command: list[str], environment: dict[str, str]) -> Result:
    # The mpich extra puts mpirun beside the interpreter.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path} | ({} if cell.gpu else {"JAX_PLATFORMS": "cpu"}) | environment
    with Path(cell.folder, LOG_FILE).open("w") as log:
        subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log, check=True)
    return {"wall_s": round(time.time() - cell.launched, 1)}


def _hpcnas(cell: Cell, launcher: list[str], words: list[str]) -> Result:
    out = Path(cell.folder, "run")
    command = [*launcher, sys.executable, "-m", "hpcnas", *words, "--data", cell.source]
    command += ["--time", f"{cell.budget_s:g}s", "--seed", str(cell.seed), "--out", str(out), *cell.flags]
    timing = _timed(cell, command, {})
    winner = next(row for row in read_rows(out / "summary.csv") if row["role"] in ("winner", "trained"))
    trials = read_rows(out / "trials.csv") if (out / "trials.csv").exists() else []
    scored = sum(trial["status"] == "ok" and not trial["continues"] for trial in trials)
    return timing | {"trials": scored} | {column: winner[column] for column in _FROM_SUMMARY}


def _search(words: list[str], cell: Cell, launcher: list[str]) -> Result:
    limit = ["--max-params", str(cell.max_params)] if cell.max_params else []
    return _hpcnas(cell, launcher, [*words, *limit])


def _reference(cell: Cell, _launcher: list[str]) -> Result:
    data = cell.dataset()
    network = reference_network(Task.of(data), cell.max_params, cell.flip)
    return _hpcnas(cell, [], ["train", str(network)])


def run_peer(module: str, cell: Cell, _launcher: list[str]) -> Result:
    """Runs a peer's module in the environment of hpcnas's own trainers, the malloc settings included."""
    environment = place(0, [own_cores()], []).environment()
    environment["KERAS_BACKEND"] = "torch"  # on a CPU its steps are quicker than JAX's, and nothing compiles
    # With OpenMP's longer default spin, one other busy process slows PyTorch's threads tenfold.
    environment["GOMP_SPINCOUNT"] = "10000"
    command = [sys.executable, "-m", module, json.dumps(asdict(cell))]
    return _timed(cell, command, environment) | json.loads(Path(cell.folder, RESULT_FILE).read_text())


TOOLS: dict[str, Callable[[Cell, list[str]], Result]] = {
    "hpcnas": partial(_search, []),
    "hpcnas-random": partial(_search, ["--strategy", "random"]),
    "optuna": partial(run_peer, "benchmarks.race.with_optuna"),
    "optuna-muon": partial(run_peer, "benchmarks.race.with_optuna"),
    "autokeras": partial(run_peer, "benchmarks.race.with_autokeras"),
    "reference": _reference,
}
