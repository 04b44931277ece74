"""Evaluations to reach the top 0.1% of recorded tables: python -m benchmarks.replay TABLE.csv.gz [...]

A table has the columns genome (a digit a position), acc or loss, params, and maybe flops and canonical.
A figure is the median over the seeds. With --out it is appended to that CSV, and is not measured again.
"""

import argparse
import sys
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean

from benchmarks.replay.methods import METHODS
from benchmarks.replay.race import median_evaluations
from benchmarks.replay.table import Table
from benchmarks.results_file import ResultsFile
from hpcnas.errors import InputError

COLUMNS = ("table", "method", "seeds", "median_evaluations")


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.replay", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("tables", type=Path, nargs="+")
    parser.add_argument("--out", type=Path)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS), metavar="METHOD")
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--gp-seeds", type=int, default=15, help="of optuna-gp, which is slow")
    given = parser.parse_args()
    if min(given.seeds, given.gp_seeds) < 1:
        parser.error("at least one seed is needed")
    return given


def measure(table: Table, method: str, seeds: int, results: ResultsFile | None) -> float:
    cell = {"table": table.name, "method": method, "seeds": seeds}
    if results and (row := results.find(cell)):
        return float(row["median_evaluations"])
    found = median_evaluations((METHODS[method](table.grid, seed) for seed in range(seeds)), table)
    if results:
        results.append(cell | {"median_evaluations": found})
    return found


def main() -> None:
    given = arguments()
    try:
        tables = [Table(path) for path in given.tables]
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
    results = given.out and ResultsFile(given.out, COLUMNS)
    headings = ["seeds", *(table.name for table in tables), "geometric mean"]
    print(f"{'method':22}", *(f"{heading:>8}" for heading in headings))
    for method in given.methods:
        needs = {"optuna-gp": ["optuna", "torch"]}.get(method, ["optuna"] * method.startswith("optuna"))
        if not all(map(find_spec, needs)):
            print(f"{method:22} needs {' and '.join(needs)}: pip install '.[peers]'")
            continue
        seeds = given.gp_seeds if method == "optuna-gp" else given.seeds
        medians = [measure(table, method, seeds, results) for table in tables]
        figures = zip([seeds, *medians, round(geometric_mean(medians), 1)], headings, strict=True)
        print(f"{method:22}", *(f"{each:{max(len(heading), 8)}g}" for each, heading in figures), flush=True)


if __name__ == "__main__":
    main()
