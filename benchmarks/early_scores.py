"""How well short trainings foretell a long one: python -m benchmarks.early_scores --data D --out FILE.csv

The networks are a starting network's mutants, as a search would breed them. Each climbs three rungs, trains
for one rung from its parent's weights, and trains at length. All scores are on validation images.
Each network is appended to the CSV when it ends, and is not run again.
"""

import argparse
import os
import tempfile
from dataclasses import replace
from difflib import SequenceMatcher
from functools import partial
from pathlib import Path
from random import Random

import loky
import numpy as np
from safetensors.numpy import load_file, save_file
from scipy.stats import spearmanr

from benchmarks.results_file import ResultsFile, read_rows
from hpcnas import data
from hpcnas.architecture import Architecture, Task
from hpcnas.cluster.devices import own_cores, place
from hpcnas.planning.policy import Policy
from hpcnas.spaces import Choices, Limits
from hpcnas.spaces.default import DefaultSpace
from hpcnas.training.job import CandidateJob
from hpcnas.training.recipes import RECIPES

FACTOR, LEAST_STEPS = Policy.halving_factor, Policy.least_steps
RUNGS = ("rung_0", "rung_1", "rung_2")
COLUMNS = ("architecture", *RUNGS, "inherited", "long")
TOP = LEAST_STEPS * FACTOR ** (len(RUNGS) - 1)


def mutants(space: DefaultSpace, parent: Architecture, count: int) -> list[Architecture]:
    random, found = Random(0), {parent: None}
    while len(found) < count:
        child = space.canonical(space.mutate(space.mutate(parent, random), random))
        found |= {child: None} if space.admits(child) else {}
    return list(found)


def inherit(weights: dict, child: Architecture, parents_weights: dict, parent: Architecture) -> dict:
    """Layers are matched by their kind and order, and take as much of the parent's arrays as fits."""
    kinds = ([type(layer) for layer in each.layers] for each in (child, parent))
    blocks = SequenceMatcher(None, *kinds).get_matching_blocks()
    owners = {
        f"{a + n}{half}": f"{b + n}{half}"
        for a, b, size in blocks
        for n in range(size)
        for half in ("", "a", "b")
    }
    for name, own in weights.items():
        owner, part = name.split(".")
        source = parents_weights.get(f"{(owners | {'output': 'output'}).get(owner)}.{part}")
        if source is not None and (own.ndim < 4 or len(own) == len(source)):
            shared = tuple(map(slice, np.minimum(own.shape, source.shape)))
            own[shared] = source[shared]
    return weights


def train(source: str, job: CandidateJob) -> float | None:
    from hpcnas.training.trainer import open_trainer

    dataset = data.prepare(source)
    return open_trainer(dataset.folder, dataset.options).run(job).fitness


def scores(source: str, steps: int, parent: Architecture, parents_file: str, child: Architecture) -> dict:
    row, job = {"architecture": str(child)}, CandidateJob(str(child), RECIPES["default"], LEAST_STEPS)
    with tempfile.NamedTemporaryFile() as file:
        for rung, name in enumerate(RUNGS):
            before = LEAST_STEPS * FACTOR**rung // FACTOR if rung else 0
            more = {"steps": LEAST_STEPS * FACTOR**rung - before, "start_from": file.name if rung else None}
            row[name] = train(source, replace(job, save_to=file.name, steps_before=before, **more))
        train(source, replace(job, steps=1, save_to=file.name))  # for what the parent does not have
        save_file(inherit(load_file(file.name), child, load_file(parents_file), parent), file.name)
        row["inherited"] = train(source, replace(job, start_from=file.name, steps_before=TOP))
    return row | {"long": train(source, replace(job, steps=steps))}


def take_a_core(cores: tuple[int, ...], counter: str) -> None:
    with Path(counter).open("ab", buffering=0) as file:
        file.write(b".")
        os.sched_setaffinity(0, [cores[(file.tell() - 1) % len(cores)]])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--networks", type=int, default=16)
    parser.add_argument("--steps", type=int, default=3 * TOP, help="of the long training")
    parser.add_argument("--max-flops", type=float, default=6e6)
    given = parser.parse_args()
    choices, task = Choices(flip=(0,), shift=(0,)), Task.of(data.prepare(given.data))
    parent = DefaultSpace(task, Limits(flops=0.8 * given.max_flops, choices=choices)).starting_networks()[0]
    networks = mutants(
        DefaultSpace(task, Limits(flops=given.max_flops, choices=choices)), parent, given.networks
    )
    results = ResultsFile(given.out, COLUMNS)
    left = [each for each in networks if not results.find({"architecture": str(each)})]
    cores = own_cores()
    with tempfile.TemporaryDirectory() as folder:
        start = {"initializer": take_a_core, "initargs": (cores, f"{folder}/taken")}
        pool = loky.ProcessPoolExecutor(len(cores), env=place(0, [cores], []).environment(), **start)
        job = CandidateJob(str(parent), RECIPES["default"], TOP, save_to=f"{folder}/parent")
        pool.submit(train, given.data, job).result()
        for row in pool.map(partial(scores, given.data, given.steps, parent, job.save_to), left):
            results.append(row)
    found = {name: np.array([float(row[name] or 0) for row in read_rows(given.out)]) for name in COLUMNS[1:]}
    print(f"After the long training: mean {found['long'].mean():.2%}, best {found['long'].max():.2%}")
    for name in COLUMNS[1:-1]:
        chosen = found["long"][np.argsort(-found[name])[: len(networks) // FACTOR]].mean()
        correlation = spearmanr(found[name], found["long"])[0]
        print(f"{name:10} rank correlation {correlation:.2f}; its best third reach {chosen:.2%}")


if __name__ == "__main__":
    main()
