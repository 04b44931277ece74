"""hpcnas beside the no-search peer: python -m benchmarks.suite --data FOLDER --out FILE.csv [-- FLAGS]

FOLDER holds the tasks that are run:
  fashion/, mnist/                              the four IDX files
  cifar10-jpeg/, omniglot/, elpv/, flowers/     train/CLASS/* and test/CLASS/*
  addnist.npz, gutenberg.npz, cifartile.npz     x_train, y_train, x_test and y_test

A cell is one fresh process, timed from launch to exit, on data that is already decoded. Each is appended to
the CSV when it ends, and is not run again. A GPU is used if there is one. FLAGS are passed on to hpcnas.
The peer's rows are labelled with its own flags, so one run of it serves every --label.
To compare `-- --pretrained`, add frozen-peer and tuned-peer to --tools. They need transformers.
"""

import argparse
import os
import shlex
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import asdict, replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from statistics import mean

from benchmarks.race import tools
from benchmarks.race.cell import Cell, fresh_folder
from benchmarks.race.cpu import model_name
from benchmarks.results_file import ResultsFile, Row
from benchmarks.suite.table import PEER, PEERS, Accuracies, markdown
from benchmarks.suite.tasks import SUITE, TASKS, PeerFlags
from hpcnas.cli import arguments
from hpcnas.cluster.devices import own_cores, visible_gpus
from hpcnas.config.settings import validate
from hpcnas.data import prepare
from hpcnas.durations import format_duration, parse_duration
from hpcnas.errors import InputError

TOOLS = {name: tools.TOOLS[name] for name in ("hpcnas", "hpcnas-random")}
TOOLS[PEER] = partial(tools.run_peer, "benchmarks.suite.peer")
TOOLS |= {name: partial(tools.run_peer, f"benchmarks.suite.{name.replace('-', '_')}") for name in PEERS[1:]}
KEY = ("task", "tool", "label", "budget_s", "cores", "seed")
COLUMNS = (*KEY, "wall_s", "val_accuracy", "test_accuracy", "architecture", "params", "epochs", "trials")
COLUMNS += ("cpu", "gpu")


def read_arguments(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--data", type=Path, required=True, metavar="FOLDER")
    add("--out", type=Path, required=True)
    add("--tasks", nargs="+", choices=TASKS, default=list(SUITE), help="default: the first seven")
    add("--tools", nargs="+", choices=TOOLS, default=["hpcnas", PEER])
    add("--budgets", nargs="+", type=parse_duration, default=[180], help="default: 3m")
    add("--seeds", nargs="+", type=int, default=[0])
    add("--cores", type=int, default=len(own_cores()), help="of a cell; as many cells as fit run at once")
    add("--label", help="names this variant of hpcnas; default: its FLAGS")
    add("--validation", action="store_true", help="print validation accuracies, and no test score")
    add("--peer-width", type=int, help="in place of the task's own, as are the next three")
    add("--peer-pixels", type=int)
    add("--peer-flip", action=argparse.BooleanOptionalAction)
    add("--peer-shift", type=int)
    add("--launcher", type=shlex.split, default="mpirun --bind-to none", help="gets -n RANKS; '' for none")
    add("--runs", type=Path, default=Path("build/suite"), help="keeps each cell's files and log")
    end = words.index("--") if "--" in words else len(words)
    given = parser.parse_args(words[:end])
    given.flags = words[end + 1 :]
    given.label = shlex.join(given.flags) if given.label is None else given.label
    if not 1 <= given.cores <= len(own_cores()):
        parser.error(f"--cores must be from 1 to {len(own_cores())}")
    return given


class Suite:
    """Runs the cells that the arguments name. A cell is known by its row's first columns and its machine."""

    def __init__(self, given: argparse.Namespace) -> None:
        self.given, self.results, self.gpus = given, ResultsFile(given.out, COLUMNS), visible_gpus("auto")
        self.machine = {"cpu": model_name(), "gpu": gpu_name() if self.gpus else ""}
        self.data_options = validate(arguments.read_arguments(given.flags)[1]).data_options()
        self.score = "val_accuracy" if given.validation else "test_accuracy"
        self.decoded = cache(self._decode)

    def peer_flags(self, task: str, budget_s: float) -> PeerFlags:
        flags = TASKS[task].peer_flags(budget_s * self.given.cores)
        chosen = {name: getattr(self.given, f"peer_{name}") for name in asdict(flags)}
        return replace(flags, **{name: value for name, value in chosen.items() if value is not None})

    def key(self, seed: int, budget_s: float, task: str, tool: str) -> Row:
        label = str(self.peer_flags(task, budget_s)) if tool == PEER else self.given.label
        label = "" if tool in PEERS[1:] else label
        values = task, tool, label, round(budget_s), self.given.cores, seed
        return dict(zip(KEY, values, strict=True)) | self.machine

    def run(self) -> bool:
        """Runs the cells that the CSV lacks, and tells whether all of them succeeded."""
        given, succeeded = self.given, True
        keys = [self.key(*each) for each in product(given.seeds, given.budgets, given.tasks, given.tools)]
        cells = [(key, self._cell(key)) for key in keys if not self.results.find(key)]
        cores, at_once = own_cores(), 1 if self.gpus else len(own_cores()) // given.cores
        free = [cores[lane * given.cores : (lane + 1) * given.cores] for lane in range(at_once)]
        # Each thread has cores of its own, and the processes that it starts inherit them.
        threads = ThreadPoolExecutor(at_once, initializer=lambda: os.sched_setaffinity(0, free.pop()))
        try:
            running = {threads.submit(self._launch, cell): (key, cell) for key, cell in cells}
            for ended in as_completed(running):
                key, cell = running[ended]
                if error := ended.exception():
                    print(f"{error}\nSee {Path(cell.folder, tools.LOG_FILE)}", file=sys.stderr)
                    succeeded = False
                    continue
                self.results.append(row := key | ended.result())
                score = f" {float(row[self.score]):.2%}" if row.get(self.score) else ""
                print(f"{Path(cell.folder).name}:{score} after {row['wall_s']} s", flush=True)
        finally:
            threads.shutdown(cancel_futures=True)
        return succeeded

    def table(self, budget_s: float) -> str:
        """Returns the means over the seeds, where all have run. The peer is shown whenever the CSV has it."""
        given = self.given
        accuracies: Accuracies = defaultdict(dict)
        for tool, task in product(dict.fromkeys([*given.tools, PEER]), given.tasks):
            rows = [self.results.find(self.key(seed, budget_s, task, tool)) for seed in given.seeds]
            if all(row and row[self.score] for row in rows):
                accuracies[tool][TASKS[task].title] = mean(float(row[self.score]) for row in rows)
        heading = f"{'Validation' if given.validation else 'Test'} accuracy after {format_duration(budget_s)}"
        heading += f" (cores: {given.cores}; seeds: {', '.join(map(str, given.seeds))})"
        return f"{heading}\n\n{markdown([TASKS[task].title for task in given.tasks], accuracies)}"

    def _cell(self, key: Row) -> Cell:
        flags = self.peer_flags(key["task"], key["budget_s"])
        source = str(self.given.data.absolute() / TASKS[key["task"]].file)
        return Cell(
            tool=key["tool"],
            source=source,
            decoded=self.decoded(source, flags.pixels if key["tool"] == PEER else None, key["tool"]),
            flip=flags.flip,
            budget_s=key["budget_s"],
            seed=key["seed"],
            max_params=None,
            folder=str(
                fresh_folder(self.given.runs / self.given.out.stem, {name: key[name] for name in KEY})
            ),
            launched=0,
            gpu=bool(self.gpus),
            flags=["--metric", "accuracy", *self.given.flags],
            width=flags.width,
            shift=flags.shift,
        )

    def _decode(self, source: str, pixels: int | None, tool: str) -> str:
        """Returns the data's folder in the cache, at this resolution or else at hpcnas's."""
        options = replace(self.data_options, image_size=(pixels, pixels)) if pixels else self.data_options
        options = replace(options, high_resolution=tool != PEER) if tool in PEERS else options
        return str(prepare(source, options).folder)

    def _launch(self, cell: Cell) -> Row:
        ranks = ["-n", str(1 + (len(self.gpus) or self.given.cores))]
        launcher = self.given.launcher and [*self.given.launcher, *ranks]
        return TOOLS[cell.tool](replace(cell, launched=time.time()), launcher)


def gpu_name() -> str:
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    return subprocess.check_output(query, text=True).splitlines()[0]


def main() -> int:
    suite = Suite(read_arguments(sys.argv[1:]))
    succeeded = suite.run()
    for budget_s in suite.given.budgets:
        print(f"\n{suite.table(budget_s)}")
    return int(not succeeded)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except InputError as error:
        sys.exit(str(error))
