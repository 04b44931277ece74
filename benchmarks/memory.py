"""A worker's memory over many different candidates, one step each: python -m benchmarks.memory"""

import argparse
import os
import time
from contextlib import closing
from pathlib import Path

from benchmarks.throughput.workload import networks
from hpcnas import data
from hpcnas.architecture import Task
from hpcnas.cluster.local import LocalPool
from hpcnas.cluster.protocol import Alive, Finished, Key, Order, Setup
from hpcnas.training.job import CandidateJob
from hpcnas.training.recipes import RECIPES


def trainers_megabytes() -> int:
    (child,) = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
    return int(Path(f"/proc/{child}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--candidates", type=int, default=500)
    count = parser.parse_args().candidates
    sample = data.prepare("sample", data.DataOptions(val_size=100))
    print("candidates,most_resident_mb_since_last_row")
    with closing(LocalPool(time.monotonic(), workers=1)) as pool:
        (rank,), most = pool.start(Setup(sample.folder, sample.options)), 0

        def next_report():
            nonlocal most
            while not (reports := [each for _, each in pool.receive(0.05) if not isinstance(each, Alive)]):
                most = max(most, trainers_megabytes())
            return reports[0]

        next_report()
        for number, network in enumerate(networks("default", "random", Task.of(sample), 0, count), 1):
            pool.send(
                rank, Order(Key("search", number), CandidateJob(str(network), RECIPES["default"], steps=1))
            )
            report = next_report()
            assert isinstance(report, Finished) and report.outcome.status == "ok", (str(network), report)
            if number % 125 == 0:
                print(number, most, sep=",", flush=True)
                most = 0


if __name__ == "__main__":
    main()
