"""One stream through one contender, in a process of its own so that nothing is compiled beforehand."""

import json
import pkgutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from benchmarks.throughput.workload import networks
from hpcnas.architecture import Task
from hpcnas.cluster.devices import own_cores
from hpcnas.config.settings import Settings
from hpcnas.workflow.loading import load_data

CONTENDERS = {
    "hpcnas": "with_hpcnas:contender",
    "torch": "with_torch:contender",
    "torch-bf16": "with_torch:bfloat16_contender",
    "torch-compile": "with_torch:compiled_contender",
    "keras": "with_keras:contender",
    "flax": "with_flax:contender",
}


def measure(train, architecture, steps):
    """Times one network from its text to its fitness. Compiling is what training takes above steady steps."""
    warm, marks, done = 10 * (steps // 50 or 1), {}, 0

    def stepped(wait, number=None):
        nonlocal done
        done = number or done + 1
        if done in (warm, steps) and done not in marks:  # scoring repeats the last report, to show life
            wait()
            marks[done] = time.perf_counter()

    started = time.perf_counter()
    accuracy = train(architecture, stepped)
    row = {"started_s": started, "total_s": time.perf_counter() - started, "accuracy": accuracy}
    if steps not in marks:  # it diverged and was given up, which the table must not count as speed
        return row
    step_s = (marks[steps] - marks[warm]) / (steps - warm)
    split = {"compile_s": marks[steps] - started - steps * step_s, "train_s": steps * step_s}
    return row | split | {"validate_s": row["total_s"] - sum(split.values()), "step_ms": 1000 * step_s}


def main(contender, space, stream, cores, data, seed, count, steps, slots, gpu):
    settings = Settings(data=data, recipe=space)
    dataset, recipe = load_data(settings), replace(settings.full_recipe(), folds=1, train_on_val=False)
    assert gpu or len(own_cores()) == cores, "this machine has too few cores"
    train = pkgutil.resolve_name(f"benchmarks.throughput.{CONTENDERS[contender]}")(
        dataset, recipe, steps, gpu
    )
    task = Task.of(dataset)
    stream = networks(space, stream, task, seed, count)

    def row(place):
        flops = 3 * stream[place].cost(task).flops * recipe.batch
        return {"architecture": str(stream[place]), "step_flops": flops} | measure(
            train, stream[place], steps
        )

    with ThreadPoolExecutor(slots if contender == "hpcnas" else 1) as threads:
        for turn in sys.stdin:  # the places of some networks; no rows if this machine lacks what it needs
            print(json.dumps(list(threads.map(row, json.loads(turn))) if train else []), flush=True)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
