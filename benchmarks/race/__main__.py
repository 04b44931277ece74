"""Test accuracy against wall-clock budget: python -m benchmarks.race --data D --out FILE.csv

A cell is a tool, a data set, a budget and a seed. Cells run one after another, each in a fresh process on all
the cores that this one may use, timed from launch to exit. Each is appended to the CSV when it ends, and is
not run again.
"""

import argparse
import shlex
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

from benchmarks.race.cell import Cell, fresh_folder
from benchmarks.race.cpu import model_name
from benchmarks.race.tools import LOG_FILE, TOOLS
from benchmarks.results_file import ResultsFile
from hpcnas.cluster.devices import own_cores
from hpcnas.data import prepare
from hpcnas.durations import parse_duration
from hpcnas.errors import InputError

KEY = ("tool", "data", "budget_s", "seed", "max_params")
COLUMNS = (*KEY, "wall_s", "trials", "val_accuracy", "test_accuracy", "params", "epochs", "architecture")
COLUMNS += ("cores", "cpu")


def named_source(text: str) -> tuple[str, str]:
    """The name for the CSV, which is never a whole path, and the source for hpcnas."""
    name, equals, source = text.partition("=")
    return (name, source) if equals else (Path(text).name, text)


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--out", type=Path, required=True)
    add("--data", nargs="+", type=named_source, required=True, metavar="[NAME=]D")
    add("--tools", nargs="+", choices=TOOLS, default=["hpcnas", "optuna"])
    add("--budgets", nargs="+", type=parse_duration, default=[150, 300, 600], help="default: 2.5m 5m 10m")
    add("--seeds", nargs="+", type=int, default=[0])
    add("--max-params", type=int)
    add("--flip", nargs="*", metavar="NAME", help="data that Optuna and the reference mirror; default: CIFAR")
    add("--launcher", type=shlex.split, default=f"mpirun -n {len(own_cores()) + 1}", help="'' for none")
    add("--runs", type=Path, default=Path("build/race"), help="keeps each cell's files and log")
    given = parser.parse_args()
    names = [name for name, _ in given.data]
    if given.flip is None:
        given.flip = [name for name in names if "cifar" in name.lower()]
    if unknown := set(given.flip) - set(names):
        parser.error(f"--flip names data that --data does not: {', '.join(unknown)}")
    if given.max_params and "autokeras" in given.tools:
        parser.error("autokeras takes no --max-params: it stops if its first network is over the limit")
    return given


def main() -> int:
    given = read_arguments()
    decoded = {source: str(prepare(source).folder) for _, source in given.data}
    results = ResultsFile(given.out, COLUMNS)
    failed = False
    for seed, (name, source), budget, tool in product(given.seeds, given.data, given.budgets, given.tools):
        shared = {"tool": tool, "budget_s": round(budget), "seed": seed, "max_params": given.max_params}
        row = shared | {"data": name, "cores": len(own_cores()), "cpu": model_name()}
        if results.find(key := {column: row[column] for column in KEY}):
            continue
        folder = fresh_folder(given.runs, key)
        data = {"source": source, "decoded": decoded[source], "flip": name in given.flip}
        try:
            row |= TOOLS[tool](
                Cell(**shared, **data, folder=str(folder), launched=time.time()), given.launcher
            )
        except subprocess.CalledProcessError as error:
            print(f"Failed with status {error.returncode}: see {folder / LOG_FILE}", file=sys.stderr)
            failed = True
            continue
        results.append(row)
        print(f"{folder.name}: {float(row['test_accuracy']):.2%} after {row['wall_s']} s", flush=True)
    return int(failed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except InputError as error:
        sys.exit(str(error))
