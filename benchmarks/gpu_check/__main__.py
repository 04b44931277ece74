"""Checks hpcnas on this machine's GPUs, in under nine minutes and without a network: make gpu-check

Each part's result is added to results.csv as it comes, beside its log. A part that fails or runs out of
time does not stop the others.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.results_file import ResultsFile, read_rows
from benchmarks.throughput.table import busy_s
from hpcnas.cluster.devices import visible_gpus

COLUMNS = ("part", "verdict", "seconds", "result")
LIMITS_S = {"values": 120, "search": 130, "throughput": 150, "pretrained": 130}
SEARCH_S = 90
LEAST_ACCURACY = 0.87  # on the sample


class Failed(Exception):
    """The part ran, and its result is wrong."""


class Skipped(Exception):
    """This machine lacks something that the part needs."""


class Part:
    """Runs one part's commands, within its time and into its log."""

    def __init__(self, folder: Path, limit_s: float, on_gpu: bool) -> None:
        self.folder, self.on_gpu, self._ends = folder, on_gpu, time.monotonic() + limit_s

    def python(self, *words: object, ranks: int = 0, on_gpu: bool = True) -> None:
        launcher = [Path(sys.executable).with_name("mpirun"), "-n", ranks] if ranks else []
        environment = os.environ | {"HF_HUB_OFFLINE": "1"}
        environment["JAX_PLATFORMS"] = "cuda" if on_gpu and self.on_gpu else "cpu"
        command = [*map(str, [*launcher, sys.executable, "-m", *words])]
        with (self.folder / "log.txt").open("a") as log:
            process = subprocess.Popen(command, env=environment, stdout=log, stderr=log, process_group=0)
        try:
            status = process.wait(self._ends - time.monotonic())
        except subprocess.TimeoutExpired:
            raise Failed("it ran out of time") from None
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
        if status:
            raise Failed(f"{words[0]} ended with status {status}: see {self.folder / 'log.txt'}")

    def values(self) -> str:
        """Trains some networks briefly on the CPU and on the GPU, and compares the weights."""
        with tempfile.TemporaryDirectory() as weights:
            self.python("benchmarks.gpu_check.values", weights, on_gpu=False)
            self.python("benchmarks.gpu_check.values", weights, "--compare-into", self.folder / "values.csv")
        rows = read_rows(self.folder / "values.csv")
        worst = {
            dtype: max(float(row["step_error"]) for row in rows if row["dtype"] == dtype)
            for dtype in dict.fromkeys(row["dtype"] for row in rows)
        }
        found = ", ".join(f"{error:.1%} in {dtype}" for dtype, error in worst.items())
        if any(row["agrees"] != "yes" for row in rows):
            raise Failed(f"the weights moved otherwise than on the CPU, by up to {found}")
        return f"the weights moved as on the CPU, to within {found}"

    def search(self, *words: object) -> str:
        """Searches on the sample, with a worker for each GPU, and two at least."""
        out, workers = self.folder / "run", max(len(visible_gpus("auto")), 2)
        how = ("--device", "gpu", "--time", f"{SEARCH_S}s")
        if not self.on_gpu:
            how = ("--device", "cpu", "--trials", 2, "--epochs", 1, "--max-flops", "1G" if words else "2M")
        self.python("hpcnas", *how, *words, "--out", out, ranks=1 + workers)
        trials, winner = read_rows(out / "trials.csv"), read_rows(out / "summary.csv")[0]
        accuracy = float(winner["test_accuracy"])
        found = f"{len(trials)} trials on {workers} workers; {accuracy:.1%} by {winner['architecture']}"
        if failures := {row["status"] for row in trials} - {"ok", "out_of_time"}:
            raise Failed(f"some trials ended as {', '.join(sorted(failures))}; {found}")
        if self.on_gpu and accuracy < LEAST_ACCURACY:
            raise Failed(f"the accuracy is too low: {found}")
        return found

    def throughput(self) -> str:
        """Times new candidates from their text to their fitness, beside PyTorch."""
        file, peer = self.folder / "throughput.csv", "torch-bf16" if self.on_gpu else "torch"
        words = "--seed", 1, "--spaces", "default", "--contenders", "hpcnas", peer, "--out", file
        brief = "--networks", 2, "--steps", 20, "--streams", "lineage"
        self.python("benchmarks.throughput", *words, *brief * (not self.on_gpu))
        rows = read_rows(file)

        def seconds(stream: str, contender: str) -> float:
            return busy_s([row for row in rows if (row["stream"], row["contender"]) == (stream, contender)])

        streams = dict.fromkeys(row["stream"] for row in rows)
        ratios = (f"{seconds(stream, peer) / seconds(stream, 'hpcnas'):.2f} ({stream})" for stream in streams)
        return f"the time of {peer} over that of hpcnas is {' and '.join(ratios)}"

    def pretrained(self) -> str:
        """Searches with the built-in backbones too."""
        try:
            self.python("hpcnas", "data", "sample", "--pretrained", on_gpu=False)
        except Failed:
            raise Skipped("fetch its weights first: python -m hpcnas data sample --pretrained") from None
        return self.search("--pretrained")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--out", type=Path, default=Path("build/gpu-check"), help="a part replaces its folder"
    )
    parser.add_argument("--parts", nargs="+", choices=LIMITS_S, default=[*LIMITS_S])
    parser.add_argument("--rehearse", action="store_true", help="on the CPU, smaller and without time limits")
    given = parser.parse_args()
    if not (given.rehearse or visible_gpus("auto")):
        parser.error("there is no GPU here; --rehearse runs on the CPU")
    results, verdicts = ResultsFile(given.out / "results.csv", COLUMNS), []
    for name in given.parts:
        folder, began = given.out / name, time.monotonic()
        if (folder / "log.txt").exists():
            shutil.rmtree(folder)
        folder.mkdir(exist_ok=True)
        part = Part(folder, 86400 if given.rehearse else LIMITS_S[name], on_gpu=not given.rehearse)
        try:
            verdict, result = "passed", getattr(part, name)()
        except (Failed, Skipped) as reason:
            verdict, result = type(reason).__name__.lower(), str(reason)
        seconds = round(time.monotonic() - began)
        results.append({"part": name, "verdict": verdict, "seconds": seconds, "result": result})
        print(f"{name} {verdict} in {seconds} s: {result}", flush=True)
        verdicts.append(verdict)
    return int("failed" in verdicts)


if __name__ == "__main__":
    sys.exit(main())
