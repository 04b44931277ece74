"""Trains the four networks of the evolution paper's slides under its recipe, and tabulates them.

python -m benchmarks.papers.slides --mnist D --fashion D --out DIR [--seeds N]

Run again, it continues unfinished trainings and skips finished ones.
"""

import argparse
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks.results_file import read_rows


class Network(NamedTuple):
    data: str
    text: str
    epochs: int
    params: int
    paper: tuple[float, float, float]  # test accuracy over ten trainings: mean, least, most


NETWORKS = {
    "fashion-evolved": Network(
        "fashion",
        "conv(46,k=3) conv(15,k=3) conv(36,k=4) conv(13,k=3) conv(36,k=3) maxpool(2) "
        "dense(235,act=hard_sigmoid,dropout=0.4) dense(130,act=tanh,dropout=0.3)",
        *(10, 1_714_219, (92.32, 91.07, 92.86)),
    ),
    "fashion-baseline": Network(
        "fashion",
        "conv(32,k=3,act=leaky_relu) maxpool(2,pad=same) dropout(0.25) "
        "conv(64,k=3,act=leaky_relu) maxpool(2,pad=same) dropout(0.25) "
        "conv(128,k=3,act=leaky_relu) maxpool(2,pad=same) dropout(0.4) dense(128,act=leaky_relu,dropout=0.3)",
        *(20, 356_234, (91.64, 90.77, 91.97)),
    ),
    "mnist-evolved": Network(
        "mnist",
        "conv(22,k=2,act=tanh) conv(31,k=5,act=linear) maxpool(3) conv(33,k=5) "
        "dense(143,dropout=0.4) dense(42,act=tanh)",
        *(10, 431_659, (99.17, 98.92, 99.36)),
    ),
    "mnist-baseline": Network(
        "mnist",
        "conv(32,k=3,pad=valid) conv(32,k=3,pad=valid) maxpool(2) dropout(0.25) dense(128,dropout=0.5)",
        *(10, 600_810, (98.97, 98.84, 99.13)),
    ),
}


def tabulate(out: Path) -> None:
    lines = ["network,params,epochs,seeds,mean,min,max,paper_mean,paper_min,paper_max"]
    for name, network in NETWORKS.items():
        if (summary := out / "runs" / name / "summary.csv").exists():
            rows = [row for row in read_rows(summary) if row["test_accuracy"]]
            if scores := [100 * float(row["test_accuracy"]) for row in rows]:
                spread = [f"{each:.2f}" for each in (statistics.mean(scores), min(scores), max(scores))]
                cells = name, rows[0]["params"], network.epochs, len(scores), *spread, *network.paper
                lines.append(",".join(map(str, cells)))
    (out / "slides.csv").write_text("\n".join(lines) + "\n")
    print(*lines, sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", default="mnist")
    parser.add_argument("--fashion", default="fashion-mnist")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", default="1")
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    given = parser.parse_args()
    for name in given.networks:
        network = NETWORKS[name]
        command = [sys.executable, "-m", "hpcnas", "train", network.text, "--preset", "async-evolution"]
        command += ["--data", getattr(given, network.data), "--epochs", str(network.epochs)]
        subprocess.run([*command, "--seeds", given.seeds, "--out", given.out / "runs" / name], check=True)
    tabulate(given.out)


if __name__ == "__main__":
    main()
