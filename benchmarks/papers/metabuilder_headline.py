"""Repeats Metabuilder's headline: the network that the LSTM agent finds, after ten epochs on all images.

    python -m benchmarks.papers.metabuilder_headline --data cifar10 --out build/headline

The agent learns from a log of random networks, and then proposes its own. Random search gets that log and as
many further networks. The same command skips what has finished and continues the rest.
"""

import argparse
from pathlib import Path

from benchmarks.papers.metabuilder import (
    FIGURE_3_LAYERS,
    LOG,
    carry_out,
    chosen_runs,
    finished,
    search_arguments,
    shared_options,
)
from benchmarks.results_file import Row
from hpcnas.architecture import Architecture, parse
from hpcnas.atomic import write_atomically
from hpcnas.csv_text import to_csv
from hpcnas.runs.events import Trial
from hpcnas.runs.ranking import best_first
from hpcnas.runs.tables import summary_rows

SEARCHES = {"q-lstm": ["q-lstm"], "random": [LOG, "random"]}  # the runs from which each takes its winner
AUGMENTATION = "flip(0.5) shift(2) tta(2)"  # what a default search adds to the recipe for these images
RECIPES = ("paper", "default")
EPOCHS = 10


def searches(options: argparse.Namespace) -> dict[str, list]:
    """Returns each search's folder name and arguments."""
    runs = {LOG: search_arguments(options, "random", FIGURE_3_LAYERS, options.offline, options.seed)}
    for name in SEARCHES:
        runs[name] = search_arguments(options, name, options.layers, options.online, options.seed + 1)
    runs["q-lstm"] += ["--warm-start", options.out / LOG]
    limit = ["--max-flops", options.max_flops] * bool(options.max_flops)
    return {name: arguments + limit for name, arguments in runs.items()}


def winners(out: Path) -> dict[str, Trial]:
    """Returns the trial with the best validation accuracy, for each strategy whose searches have finished."""
    runs = {name: [finished(out / folder) for folder in folders] for name, folders in SEARCHES.items()}
    return {
        name: best_first([trial for run in own for trial in run.history.succeeded("search")])[0]
        for name, own in runs.items()
        if all(own)
    }


def trainings(winner: Trial, seed: int) -> dict[str, list]:
    """Returns the arguments that train a winner by each recipe. The default one brings its own rate."""
    layers = Architecture(parse(winner.architecture).layers)
    shared = ["--epochs", EPOCHS, "--val-size", 1000, "--seed", seed]
    return {
        "paper": ["train", winner.architecture, "--recipe", "metabuilder", *shared],
        "default": ["train", f"{layers} {AUGMENTATION}", *shared],
    }


def report(options: argparse.Namespace) -> None:
    """Writes one table of all the searches' trials, and one of the winners' trainings."""
    trials: list[Row] = [
        {"search": name, "network": number + 1, "status": trial.status}
        | {"val_accuracy": trial.fitness, "architecture": trial.architecture}
        for name in searches(options)
        if (run := finished(options.out / name))
        for number, trial in sorted(run.history.finished("search").items())
    ]
    columns = ("params", "epochs", "val_accuracy", "test_accuracy", "architecture")
    trained: list[Row] = [
        {"search": name, "search_accuracy": winner.fitness, "recipe": recipe}
        | {column: summary_rows(run.history)[0].cells()[column] for column in columns}
        for name, winner in winners(options.out).items()
        for recipe in RECIPES
        if (run := finished(options.out / f"{name}-{recipe}"))
    ]
    for name, rows in {"headline-trials": trials, "headline": trained}.items():
        if rows:
            write_atomically(options.out / f"{name}.csv", to_csv(rows, [*rows[0]]))


def main() -> None:
    parser = shared_options("Repeats Metabuilder's headline.", "build/headline")
    parser.add_argument("--online", type=int, default=100, help="networks of each strategy after the log")
    parser.add_argument("--layers", type=int, default=10, help="the limit on their layers")
    parser.add_argument("--max-flops", help="a limit on every network's FLOPs, which a CPU needs")
    parser.set_defaults(train_size=0, offline=100, final_epochs=0.1)  # the winners are trained apart
    options = parser.parse_args()
    trained = [f"{name}-{recipe}" for name in SEARCHES for recipe in RECIPES]
    chosen = chosen_runs(options, [*searches(options), *trained])

    def run(name: str, arguments: list) -> None:
        if name in chosen:
            carry_out(options, name, arguments)

    for name, arguments in searches(options).items():
        run(name, arguments)
    for name, winner in winners(options.out).items():
        for recipe, arguments in trainings(winner, options.seed).items():
            run(f"{name}-{recipe}", arguments)
    report(options)


if __name__ == "__main__":
    main()
