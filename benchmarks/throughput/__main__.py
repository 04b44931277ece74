"""python -m benchmarks.throughput --data D --seed K --out FILE.csv

The contenders take turns, network by network, so that a busy moment on the machine hits all alike.
Each stream is appended to the CSV when it ends, and is not run again.
"""

import argparse
import json
import os
import queue
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from benchmarks.results_file import ResultsFile, read_rows
from benchmarks.throughput.cell import CONTENDERS
from benchmarks.throughput.table import tables
from benchmarks.throughput.workload import DRAWN_STREAMS, FIXED_STREAMS
from hpcnas.cluster.devices import own_cores, place, visible_gpus
from hpcnas.spaces import SPACES

COLUMNS = (
    *("data", "space", "stream", "count", "cores", "steps", "contender", "seed", "architecture", "total_s"),
    *("compile_s", "train_s", "validate_s", "step_ms", "accuracy", "step_flops", "matmul_gflops"),
    "started_s",
)
MATRIX_RATE = """
import sys, timeit, jax.numpy as jnp
size, dtype = (8192, "bfloat16") if sys.argv[1] == "True" else (1024, "float32")
x = jnp.ones((size, size), dtype)
print(2 * size**3 / min(timeit.repeat(lambda: (x @ x).block_until_ready(), number=1, repeat=30)) / 1e9)
"""


def start_on(placement, *arguments):
    """Every contender gets a worker's cores and its environment, the malloc settings included."""
    threads = str(len(placement.cores))
    environment = os.environ | placement.environment() | {"KERAS_BACKEND": "jax", "OMP_NUM_THREADS": threads}
    command = ["taskset", "-c", ",".join(map(str, placement.cores)), sys.executable, *arguments]
    return subprocess.Popen(
        command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="sample")
    parser.add_argument("--seed", type=int, required=True, help="draws the networks")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--networks", type=int, default=8, help="in each stream that is drawn")
    parser.add_argument("--steps", type=int, default=100, help="of each network")
    parser.add_argument("--cores", type=int, default=1, help="of each training on a CPU")
    parser.add_argument("--spaces", nargs="+", choices=SPACES, default=list(SPACES))
    parser.add_argument(
        "--streams", nargs="+", choices=[*DRAWN_STREAMS, *FIXED_STREAMS], default=DRAWN_STREAMS
    )
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=["hpcnas", "torch"])
    parser.add_argument("--parallel", type=int, help="streams at once; by default as many as fit two cores")
    given = parser.parse_args()
    if given.steps < 20:
        parser.error("give 20 steps at least, since the first ten are not timed")

    gpus = visible_gpus("auto")[:1]
    parallel = given.parallel or (1 if gpus else max(min(2, len(own_cores())) // given.cores, 1))
    cores = own_cores() if gpus else own_cores()[: parallel * given.cores]
    placements = [place(number, [cores] * parallel, gpus) for number in range(parallel)]
    matmul_gflops = float(start_on(placements[0], "-c", MATRIX_RATE, str(bool(gpus))).communicate()[0])
    free = queue.SimpleQueue()
    for placement in placements:
        free.put(placement)

    results = ResultsFile(given.out, COLUMNS)
    if any(row["seed"] != str(given.seed) for row in read_rows(given.out)):
        parser.error(f"{given.out} holds another seed's results")

    def run_stream(space, stream):
        count = len(FIXED_STREAMS[stream]) if stream in FIXED_STREAMS else given.networks
        # On a GPU a turn is the whole stream, since hpcnas overlaps its networks and JAX takes the memory.
        turns = [list(range(count))] if gpus else [[place] for place in range(count)]
        cell = {"space": space, "stream": stream, "cores": given.cores, "steps": given.steps}
        cell |= {"data": Path(given.data).name, "count": count, "seed": given.seed}
        contenders = [each for each in given.contenders if not results.find(cell | {"contender": each})]
        placement, processes, rows = free.get(), {}, []
        for turn, contender in product(turns, contenders):
            names = cell | {"contender": contender}
            if turn is turns[0]:
                order = names | {"data": given.data}
                order |= {"slots": placement.slots, "gpu": bool(gpus)}
                processes[contender] = start_on(
                    placement, "-m", "benchmarks.throughput.cell", json.dumps(order)
                )
            process = processes[contender]
            print(turn, file=process.stdin, flush=True)
            rows += [
                names | {"matmul_gflops": matmul_gflops} | row
                for row in json.loads(process.stdout.readline())
            ]
            if turn is turns[-1]:
                process.communicate()
        free.put(placement)
        results.append(*rows)
        print("Finished:", space, stream, flush=True)

    with ThreadPoolExecutor(parallel) as threads:
        list(threads.map(lambda pair: run_stream(*pair), product(given.spaces, given.streams)))
    print(f"\nMatrix products reach {matmul_gflops:.0f} GFLOP/s.\n\n{tables(given.out)}")


if __name__ == "__main__":
    main()
