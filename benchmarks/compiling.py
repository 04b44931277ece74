"""The CPU time that a GPU worker spends on compiling: python -m benchmarks.compiling --networks FILE

Each network is compiled for a card that is not there, in one trainer, and nothing runs. If FILE does not
exist, it is written with the trials of a simulated default search, so that other commits can get the same.
"""

import argparse
import os
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.absent_gpu import CARDS, absent_gpu
from benchmarks.results_file import ResultsFile
from benchmarks.sleeping import SAMPLE, modelled
from hpcnas import data
from hpcnas.architecture import parse
from hpcnas.cluster.simulated import SimulatedPool
from hpcnas.config.resolving import resolve
from hpcnas.engine.progress import Display
from hpcnas.planning.estimates import gpu_speed
from hpcnas.training.job import CandidateJob, TrainingJob
from hpcnas.training.recipes import RECIPES
from hpcnas.training.trainer import Trainer
from hpcnas.workflow.loading import load_data
from hpcnas.workflow.search import run_search

COLUMNS = ("architecture", "cpu_s", "programs", "step_launches", "inference_launches")
RECIPE = RECIPES["default"]


def searched_networks(card: str, time: str, seed: int) -> list[str]:
    """Lists the trials of a default search on one such card, whose trainings and fitnesses are made up."""
    speed, found = gpu_speed(card, RECIPE.batch), []

    def pretend(job):
        if not isinstance(job, TrainingJob):
            return modelled(job, 0)
        if isinstance(job, CandidateJob):
            found.append(job.architecture)
        step_s = speed.step_s(parse(job.architecture).cost(SAMPLE).flops)
        return replace(modelled(job, job.steps * step_s), compile_s=speed.start_s, step_s=step_s)

    with tempfile.TemporaryDirectory() as folder:
        settings = resolve("search", {"time": time, "seed": seed, "out": folder})
        run_search(settings, load_data(settings), SimulatedPool(1, pretend), Display(quiet=True))
    return found


def cpu_s() -> float:
    """Reads the CPU time of this process and of the assemblers that it has run."""
    return sum(os.times()[:4])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", type=Path, required=True, help="a text file with one on each line")
    parser.add_argument("--out", type=Path, required=True, help="a CSV, which is replaced")
    parser.add_argument("--card", choices=CARDS, default="h100")
    parser.add_argument("--time", default="4m", help="of the simulated search")
    parser.add_argument("--seed", type=int, default=0, help="of the simulated search")
    given = parser.parse_args()
    if not given.networks.exists():
        given.networks.parent.mkdir(parents=True, exist_ok=True)
        given.networks.write_text("\n".join(searched_networks(given.card, given.time, given.seed)) + "\n")

    given.out.unlink(missing_ok=True)
    results, sample, began_s = ResultsFile(given.out, COLUMNS), data.prepare("sample"), cpu_s()
    trainer = Trainer(sample, absent_gpu(given.card))
    compiled, called, total_s = trainer.backend.programs, trainer.backend.called, 0.0
    for text in given.networks.read_text().splitlines():
        compiled.clear()
        called.clear()
        outcome = trainer.run(CandidateJob(text, RECIPE, 1))
        if outcome.status != "ok":
            raise RuntimeError(f"{text}: {outcome.message}")
        spent_s = cpu_s() - began_s
        launches = {program.name: program.launches for program in set(called)}
        step, inference = launches.pop("_scan"), sum(launches.values())
        results.append(
            dict(zip(COLUMNS, (text, round(spent_s, 2), len(compiled), step, inference), strict=True))
        )
        total_s, began_s = total_s + spent_s, cpu_s()
    print(f"{total_s:.1f} CPU seconds")


if __name__ == "__main__":
    main()
