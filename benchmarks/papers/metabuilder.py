"""Reproduces Metabuilder's Figures 3 and 4 and its best network, through ordinary runs of hpcnas.

    python -m benchmarks.papers.metabuilder --data cifar10 --out build/metabuilder

The most important runs come first. The same command skips what has finished and continues the rest.
"""

import argparse
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
from matplotlib.ticker import MaxNLocator

from benchmarks.results_file import Row
from hpcnas.atomic import write_atomically
from hpcnas.csv_text import to_csv
from hpcnas.runs.info import read_info
from hpcnas.runs.ranking import best_first
from hpcnas.runs.run import Run
from hpcnas.runs.tables import SummaryRow, summary_rows

AGENTS = ("q-lstm", "random", "q-mlp", "q-linear")
FIGURE_3_LAYERS = 8
# Best test accuracy in percent, for limits of 3 to 10 layers.
PAPER_FIGURE_4 = {
    agent: dict(enumerate(accuracies, 3))
    for agent, accuracies in {
        "q-lstm": (56.7, 63.4, 64.4, 70.1, 73.1, 53.2, 34.2, 31.3),
        "q-mlp": (52.1, 54.1, 55.0, 60.1, 56.7, 26.8, 23.1, 25.4),
        "q-linear": (50.1, 51.0, 61.1, 49.8, 39.8, 32.1, 15.0, 21.2),
        "random": (46.7, 43.2, 37.6, 24.0, 21.3, 23.1, 21.1, 22.1),
    }.items()
}
PAPER_BEST_ACCURACY = 0.79
_FIRST = "conv(64,k=3,pad=valid)"
_REST = "maxpool(3,pad=same) conv(64,k=1) avgpool(7,stride=1) flatten dense(100) lr(1e-3)"
# The authors' program builds every network's first convolution twice.
BEST_NETWORKS = {"best-as-written": f"{_FIRST} {_REST}", "best-doubled": f"{_FIRST} {_FIRST} {_REST}"}
LOG = "offline-log"
PRESET = ("--preset", "metabuilder")


class Arm(NamedTuple):
    """One online search."""

    agent: str
    layers: int
    offline: bool
    update: str = "replay"

    @property
    def label(self) -> str:
        return self.agent + ", paper's update" * (self.update == "paper")

    @property
    def name(self) -> str:
        return f"{self.agent}-{self.layers}" + "-offline" * self.offline + "-paper" * (self.update == "paper")

    def columns(self) -> Row:
        return self._asdict() | {"update": "" if self.agent == "random" else self.update}


def trained_offline(layers: int, with_paper: bool) -> list[Arm]:
    arms = [Arm(agent, layers, offline=agent != "random") for agent in AGENTS]
    return arms + [Arm("q-lstm", layers, True, "paper")] * with_paper


def figure_3_arms() -> list[Arm]:
    untrained = [Arm(agent, FIGURE_3_LAYERS, False) for agent in AGENTS if agent != "random"]
    return trained_offline(FIGURE_3_LAYERS, with_paper=True) + untrained


def figure_4_arms(limits: list[int]) -> list[Arm]:
    deepest_first = sorted(set(limits), reverse=True)  # that is where the paper's agents collapse
    return [arm for limit in deepest_first for arm in trained_offline(limit, with_paper=limit == max(limits))]


def search_arguments(options: argparse.Namespace, agent: str, layers: int, trials: int, seed: int) -> list:
    """Returns the arguments of one search in the paper's space."""
    scale = ["--train-size", options.train_size] if options.train_size else []
    budget = ["--trials", trials, "--epochs", options.final_epochs]
    return ["search", *PRESET, "--strategy", agent, "--max-layers", layers, "--seed", seed, *scale, *budget]


def plan(options: argparse.Namespace) -> dict[str, list[object]]:
    """Returns each run's folder name and arguments, in the order of their importance."""
    search = partial(search_arguments, options)
    runs = {LOG: search("random", FIGURE_3_LAYERS, options.offline, options.seed)}
    arms = dict.fromkeys(figure_3_arms(), options.online[0])
    for arm in figure_4_arms(options.limits):
        arms.setdefault(arm, options.online[-1])
    for arm, networks in arms.items():
        # With the log's seed, an arm would draw the log's networks again.
        runs[arm.name] = search(arm.agent, arm.layers, networks, options.seed + 1)
        runs[arm.name] += ["--warm-start", options.out / LOG] * arm.offline
        runs[arm.name] += ["--set", "update=paper"] * (arm.update == "paper")
    for name, network in BEST_NETWORKS.items():
        runs[name] = ["train", network, *PRESET, "--batch", 32]
        runs[name] += ["--epochs", options.best_epochs, "--seed", options.seed]
    return runs


def finished(folder: Path) -> Run | None:
    run = Run(folder) if read_info(folder) else None
    return run if run and run.history.done else None


def carry_out(options: argparse.Namespace, name: str, arguments: list[object]) -> None:
    """Runs hpcnas with these arguments into the folder of this name, unless that run has finished."""
    if finished(options.out / name):
        return
    if "--warm-start" in arguments and not finished(options.out / LOG):
        sys.exit(f"{name} learns from {LOG}, which has not finished")
    command = [*shlex.split(options.launcher), sys.executable, "-m", "hpcnas"]
    command += map(str, [*arguments, "--data", options.data, "--out", options.out / name])
    print(shlex.join(command), flush=True)
    if status := subprocess.run(command, check=False).returncode:
        sys.exit(status)


def figure_3_rows(out: Path) -> list[Row]:
    return [
        arm.columns()
        | {"label": arm.label, "network": number + 1, "status": trial.status}
        | {"val_accuracy": trial.fitness, "architecture": trial.architecture}
        for arm in figure_3_arms()
        if (run := finished(out / arm.name))
        for number, trial in sorted(run.history.finished("search").items())
    ]


def figure_4_rows(out: Path, limits: list[int]) -> list[Row]:
    rows = []
    for arm in sorted(figure_4_arms(limits)):
        if run := finished(out / arm.name):
            winner, trials = summary_rows(run.history)[0].cells(), run.history.finished("search").values()
            paper = PAPER_FIGURE_4[arm.agent].get(arm.layers)
            rows.append(
                arm.columns()
                | {"label": arm.label, "networks": len(trials)}
                | {"mean_val_accuracy": sum(trial.score for trial in trials) / len(trials)}
                | {"best_val_accuracy": best_first(run.history.succeeded("search"))[0].fitness}
                | {"test_accuracy": winner.get("test_accuracy"), "paper_test_accuracy": paper and paper / 100}
                | {"architecture": winner["architecture"]}
            )
    return rows


def best_network_rows(out: Path) -> list[Row]:
    return [
        {"network": name}
        | {column: row.get(column) for column in ("params", "epochs", "val_accuracy", "test_accuracy")}
        | {"paper_test_accuracy": PAPER_BEST_ACCURACY, "architecture": row["architecture"]}
        for name in BEST_NETWORKS
        if (run := finished(out / name))
        for row in map(SummaryRow.cells, summary_rows(run.history))
    ]


def draw_lines(axes: plt.Axes, rows: list[Row], x: str, y: str) -> None:
    for label in (arm.label for arm in trained_offline(FIGURE_3_LAYERS, with_paper=True)):
        own = [row for row in rows if row["label"] == label]
        percents = [100 * (row[y] or 0) for row in own]
        axes.plot([row[x] for row in own], percents, ".-", linewidth=1, label=label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.3)


def draw(path: Path, panels: dict[str, list[Row]], x: str, y: str, names: tuple[str, str]) -> None:
    figure, both = plt.subplots(1, 2, figsize=(11, 4), sharex=True, sharey=True, layout="constrained")
    for axes, (title, rows) in zip(both, panels.items(), strict=True):
        draw_lines(axes, rows, x, y)
        axes.set(title=title, xlabel=names[0])
    both[0].set_ylabel(names[1])
    figure.legend(*both[1].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    figure.savefig(path, dpi=120)
    plt.close(figure)


def report(out: Path, limits: list[int]) -> None:
    three, four = figure_3_rows(out), figure_4_rows(out, limits)
    for name, rows in {"figure3": three, "figure4": four, "best-network": best_network_rows(out)}.items():
        if rows:
            write_atomically(out / f"{name}.csv", to_csv(rows, [each for each in rows[0] if each != "label"]))
    if three:
        panels = {
            "Online only": [row for row in three if not row["offline"]],
            "After offline training": [row for row in three if row["offline"] or row["agent"] == "random"],
        }
        draw(out / "figure3.png", panels, "network", "val_accuracy", ("Network", "Validation accuracy (%)"))
    if four:
        paper = [
            {"label": agent, "layers": layers, "test_accuracy": percent / 100}
            for agent, accuracies in PAPER_FIGURE_4.items()
            for layers, percent in accuracies.items()
        ]
        names = ("Limit on layers", "Test accuracy of the best network (%)")
        draw(out / "figure4.png", {"The paper": paper, "hpcnas": four}, "layers", "test_accuracy", names)


def shared_options(description: str, out: str) -> argparse.ArgumentParser:
    """Returns a parser with the options that all of Metabuilder's experiments take."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--data", default="cifar10", help="a name or a path, as for hpcnas")
    add("--out", type=Path, default=Path(out), help="gets a folder for each run")
    add("--launcher", default="mpirun -n 3", help="starts each run; empty for none")
    add("--train-size", type=int, default=3000, help="training images in the searches; 0 for all")
    add("--offline", type=int, default=300, help="random networks in the shared offline log")
    add("--seed", type=int, default=0, help="the log's; the arms take the next")
    add("--only", nargs="*", metavar="RUN", help="do just these runs; with none, just report")
    return parser


def chosen_runs(options: argparse.Namespace, names: list[str]) -> list[str]:
    """Returns the names that --only gives, or else all. It ends the program if one is unknown."""
    if unknown := set(options.only or ()) - set(names):
        sys.exit(f"there is no run {unknown.pop()!r}: choose from {', '.join(names)}")
    return names if options.only is None else options.only


def read_options() -> argparse.Namespace:
    parser = shared_options("Reproduces Metabuilder.", "build/metabuilder")
    add = parser.add_argument
    add("--online", type=int, nargs="+", default=[40, 20], help="networks in each arm of Figure 3, and of 4")
    add("--limits", type=int, nargs="+", default=[4, 7, 10], help="Figure 4's limits on layers")
    add("--final-epochs", type=float, default=1, help="training of each arm's best network")
    add("--best-epochs", type=float, default=10, help="training of the paper's best network")
    add("--list", action="store_true", help="print the runs' names in their order")
    return parser.parse_args()


def main() -> None:
    options = read_options()
    runs = plan(options)
    if options.list:
        print(*runs, sep="\n")
        return
    for name in chosen_runs(options, list(runs)):
        carry_out(options, name, runs[name])
        report(options.out, options.limits)
    report(options.out, options.limits)


if __name__ == "__main__":
    main()
