"""Whether more workers buy accuracy: python -m benchmarks.workers --data FOLDER --out FILE.csv

The trainings are real, but the cluster is simulated: one core does the work of a node's workers one after
another, and a virtual clock lets it overlap. Cores that share a training are taken to speed it up as the
planner assumes. FOLDER is that of benchmarks.suite. Each cell is appended to the CSV, and is not run again.
"""

import argparse
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import replace
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from statistics import geometric_mean, mean

from benchmarks.race.cpu import model_name
from benchmarks.results_file import ResultsFile, Row, read_rows
from benchmarks.suite.tasks import TASKS
from hpcnas.cluster.devices import own_cores, place
from hpcnas.cluster.simulated import SimulatedPool
from hpcnas.config.resolving import resolve
from hpcnas.durations import parse_duration
from hpcnas.engine.progress import Display
from hpcnas.training.job import Job, Outcome, TrainingJob
from hpcnas.workflow.loading import load_data
from hpcnas.workflow.search import POLICY, run_search

KEY = ("task", "workers", "budget_s", "seed", "cpu")
COLUMNS = (*KEY, "virtual_s", "trials", "finalists", "winner_error", "error", "architecture")
_COMPILE_S = 3.0  # which more cores do not shorten


def run_cell(cell: Row, source: Path, runs: Path, free_cores) -> Row:
    """Searches in this process, on a core of its own. The error is the ensemble's if there is one."""
    os.sched_setaffinity(0, {core := free_cores.get()})
    from hpcnas.training.trainer import open_trainer

    out = tempfile.mkdtemp(prefix="{task}-{workers}-{seed}-".format(**cell), dir=runs)
    given = {"data": str(source), "time": cell["budget_s"], "seed": cell["seed"], "metric": "accuracy"}
    settings = resolve("search", given | {"out": out})
    data = load_data(settings)
    trainer = open_trainer(data.folder, data.options)

    def train(job: Job) -> Outcome:
        gain = (1 + len(job.lent)) ** POLICY.group_gain
        if job.lent and isinstance(job, TrainingJob):
            deadline_s = job.deadline_s and (job.deadline_s - _COMPILE_S) * gain + _COMPILE_S
            job = replace(job, deadline_s=deadline_s, max_train_s=job.max_train_s and job.max_train_s * gain)
        outcome = trainer.run(replace(job, lent=()))
        return replace(outcome, train_s=outcome.train_s / gain)

    pool = SimulatedPool(cell["workers"], train, workers_a_node=cell["workers"])
    try:
        history = run_search(settings, data, pool, Display(quiet=True)).history
    finally:
        free_cores.put(core)
    winner, *others = read_rows(Path(out, "summary.csv"))
    result = next((row for row in others if row["role"] == "ensemble"), winner)
    return cell | {
        "virtual_s": round(pool.now(), 1),
        "trials": len(history.finished("search")),
        "finalists": len(history.succeeded("final")),
        "winner_error": round(1 - float(winner["test_accuracy"]), 5),
        "error": round(1 - float(result["test_accuracy"]), 5),
        "architecture": winner["architecture"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=["fashion", "cifar", "omniglot"])
    parser.add_argument("--workers", nargs="+", type=int, default=[1, 2, 4, 8, 16])
    parser.add_argument("--time", type=parse_duration, default=60, help="on the virtual clock; default: 60s")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--runs", type=Path, default=Path("build/workers"), help="keeps each cell's run")
    given = parser.parse_args()
    given.runs.mkdir(parents=True, exist_ok=True)
    results, context = ResultsFile(given.out, COLUMNS), get_context("spawn")

    def key(task: str, workers: int, seed: int) -> Row:
        return dict(zip(KEY, (task, workers, round(given.time), seed, model_name()), strict=True))

    os.environ.update(place(0, [own_cores()], []).environment())
    longest_first = product(sorted(given.workers, reverse=True), given.tasks, given.seeds)
    cells = [key(task, workers, seed) for workers, task, seed in longest_first]
    with (
        context.Manager() as manager,
        ProcessPoolExecutor(len(own_cores()), context, max_tasks_per_child=1) as processes,
    ):
        free_cores = manager.Queue()
        for core in own_cores():
            free_cores.put(core)
        running = [
            processes.submit(run_cell, cell, given.data / TASKS[cell["task"]].file, given.runs, free_cores)
            for cell in cells
            if not results.find(cell)
        ]
        for ended in as_completed(running):
            results.append(ended.result())

    print(f"Simulated workers; the test errors of {', '.join(given.tasks)}, and their geometric mean")
    for workers in given.workers:
        errors = [
            mean(float(results.find(key(task, workers, seed))["error"]) for seed in given.seeds)
            for task in given.tasks
        ]
        print(f"{workers:>4}", *(f"{error:7.2%}" for error in (*errors, geometric_mean(errors))))


if __name__ == "__main__":
    main()
