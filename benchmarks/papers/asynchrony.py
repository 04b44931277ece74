"""Asynchronous against synchronous evolution: 5 workers, population 20, equal time.

python -m benchmarks.papers.asynchrony --measured results/papers/asynchrony/trainings.csv --out DIR

The ranks are real, and training is simulated: a worker sleeps for a time that is fitted to the step times
that the throughput benchmark measured. The time allowed is what the synchronous algorithm takes for 100.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import nnls

from benchmarks.results_file import read_rows
from benchmarks.sleeping import SAMPLE, TRAINER
from hpcnas.architecture import parse
from hpcnas.csv_text import to_csv
from hpcnas.runs.run import Run

WORKERS = 5
TRIALS = {"evolution-sync": 100, "evolution": 300}  # enough to outlast the synchronous run
MEAN_S = 1.0  # of the measured networks, once scaled


def fit_times(measured: Path) -> list[float]:
    rows = [
        row
        for row in read_rows(measured)
        if (row["contender"], row["space"]) == ("hpcnas", "async-evolution")
    ]
    costs = (parse(row["architecture"]).cost(SAMPLE) for row in rows)
    sizes = np.array([[1, cost.flops, cost.params] for cost in costs], float)
    seconds = np.array([float(row["step_ms"]) for row in rows])
    seconds *= MEAN_S / seconds.mean()
    # Errors count as shares, or the largest networks would decide the fit.
    scale = sizes.max(0)
    return (nnls(sizes / scale / seconds[:, None], np.ones(len(rows)))[0] / scale).tolist()


def spans(folder: Path) -> np.ndarray:
    """Each trial's rank, start and end, the first start being 0."""
    trials = Run(folder).history.finished("search").values()
    found = np.array([[each.rank, each.started_s, each.finished_s] for each in trials])
    found[:, 1:] -= found[:, 1].min()
    return found


def compare(runs: Path, seed: int) -> list[dict]:
    both = {strategy: spans(runs / f"{strategy}-{seed}") for strategy in TRIALS}
    allowed_s = both["evolution-sync"][:, 2].max()
    assert both["evolution"][:, 1].max() > allowed_s, "the asynchronous run needs more trials"
    return [
        {
            "seed": seed,
            "strategy": strategy,
            "seconds": allowed_s,
            "evaluations": int((own[:, 2] <= allowed_s).sum()),
        }
        | {"idle_share": 1 - np.diff(own[:, 1:].clip(max=allowed_s)).sum() / (WORKERS * allowed_s)}
        for strategy, own in both.items()
    ]


def draw(runs: Path, rows: list[dict], path: Path) -> None:
    figure, panels = plt.subplots(2, figsize=(10, 4), sharex=True, layout="constrained")
    for axes, row in zip(panels, rows, strict=False):
        rank, start, end = spans(runs / f"{row['strategy']}-{row['seed']}").T
        axes.barh(rank, end - start, left=start, edgecolor="white", linewidth=0.4)
        title = f"{row['strategy']}: {row['evaluations']} evaluations, {row['idle_share']:.0%} idle"
        axes.set(title=title, ylabel="Worker", xlim=(0, row["seconds"]))
    axes.set_xlabel(f"Seconds (seed {row['seed']}; real ranks, simulated training)")
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measured", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--launcher", default=f"mpirun -n {WORKERS + 1}")
    given = parser.parse_args()
    runs, environment = given.out / "runs", os.environ | {"SLEEP": json.dumps(fit_times(given.measured))}

    def search(seed: int, strategy: str) -> None:
        command = [
            *shlex.split(given.launcher),
            sys.executable,
            "-m",
            "hpcnas",
            "--preset",
            "async-evolution",
        ]
        command += [
            "--strategy",
            strategy,
            "--trials",
            TRIALS[strategy],
            "--seed",
            seed,
            "--trainer",
            TRAINER,
        ]
        command += ["--out", runs / f"{strategy}-{seed}"]
        subprocess.run(list(map(str, command)), env=environment, stdout=subprocess.DEVNULL, check=True)

    with ThreadPoolExecutor(4) as threads:  # they only sleep
        list(threads.map(lambda pair: search(*pair), product(range(given.seeds), TRIALS)))
    rows = [row for seed in range(given.seeds) for row in compare(runs, seed)]
    (given.out / "asynchrony.csv").write_bytes(to_csv(rows, list(rows[0])))
    draw(runs, rows, given.out / "asynchrony.png")
    for strategy, column in product(TRIALS, ("evaluations", "idle_share")):
        values = [row[column] for row in rows if row["strategy"] == strategy]
        print(
            f"{strategy} {column}: mean {statistics.mean(values):.3g}, {min(values):.3g} to {max(values):.3g}"
        )


if __name__ == "__main__":
    main()
