"""Wall time and peak memory of every command: python -m benchmarks.commands --out FILE.csv

A size counts images or trials. Each case is appended to the CSV when it ends, and is not run again.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

from benchmarks.commands.inputs import Inputs
from benchmarks.results_file import ResultsFile
from benchmarks.sleeping import TRAINER
from hpcnas.data import prepare
from hpcnas.runs.run import Run

COLUMNS = ("case", "interface", "size", "seconds", "peak_mib", "page_kib")
HPCNAS = (sys.executable, "-m", "hpcnas")
NETWORK = "convbn(16,pool=2) convbn(32,pool=2) convbn(64,pool=2)"
Figures = dict[str, float]


def timed(*command: object) -> Figures:
    """Memory is that of the largest process. A small parent measures it: a child starts at its parent's."""
    measure = (
        "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], stdout=s.DEVNULL, check=True); "
    )
    measure += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    began = time.monotonic()
    kib = subprocess.check_output([sys.executable, "-S", "-c", measure, *map(str, command)])
    return {"seconds": round(time.monotonic() - began, 2), "peak_mib": int(kib) // 1024}


def python(code: str) -> tuple[str, ...]:
    return sys.executable, "-c", f"import hpcnas, sys; {code}"


@cache
def model(folder: Path) -> Path:
    """Trains a small model on the made-up classes."""
    data = Inputs(folder / "for-model", 1000).npz
    timed(*HPCNAS, "train", NETWORK, "--data", data, "--epochs", 1, "--out", folder / "model")
    return folder / "model"


def cached(source: Path) -> Path:
    prepare(source)
    return source


def first_candidate(source: Path, *command: object) -> Figures:
    """From the launch until a candidate takes its first step. `command` lacks the data and the folder."""
    out, data = Path(tempfile.mkdtemp(dir=source.parent)), cached(source)
    figures = timed(*command, "--data", data, "--out", out)
    trials = Run(out).history.succeeded("search")
    return figures | {"seconds": round(min(each.started_s + each.compile_s for each in trials), 2)}


def report(inputs: Inputs) -> Figures:
    figures = timed(*HPCNAS, "report", inputs.run)
    return figures | {"page_kib": (inputs.run / "report.html").stat().st_size // 1024}


def continuing(inputs: Inputs) -> Figures:
    """A finished run gets one trial more, and ends with a new report. Training is simulated."""
    out = shutil.copytree(inputs.run, inputs.folder / "continued")
    about = out / "run.json"
    about.write_text(about.read_text().replace('"trainer": null', f'"trainer": "{TRAINER}"'))
    return timed(*HPCNAS, "--trials", inputs.size + 1, "--trainer", TRAINER, "--out", out)


def cases(launcher: list[str]) -> dict[tuple[str, str], Callable[[Inputs], Figures]]:
    brief = "--trials", 2, "--search-epochs", 0.001, "--epochs", 0.001
    search = python("hpcnas.search(sys.argv[2], out=sys.argv[4], trials=2, search_epochs=1e-3, epochs=1e-3)")
    predict = python("list(hpcnas.load(sys.argv[1]).predict_files([sys.argv[2]]))")
    arrays = python("import numpy, hpcnas.data; hpcnas.data.from_arrays(*numpy.load(sys.argv[1]).values())")
    export = python("hpcnas.load(sys.argv[1]).export_onnx(sys.argv[2])")
    embed = python("import numpy; hpcnas.load(sys.argv[1]).embed(numpy.load(sys.argv[2])['x_train'])")
    line = "command line"

    def with_model(command: str, inputs: Inputs, *words: object) -> Figures:
        return timed(*HPCNAS, command, model(inputs.folder.parent), *words)

    return {
        ("help", line): lambda _: timed(*HPCNAS, "--help"),
        ("data, NPZ", line): lambda each: timed(*HPCNAS, "data", each.npz),
        ("data, IDX", line): lambda each: timed(*HPCNAS, "data", each.idx),
        ("data, CIFAR", line): lambda each: timed(*HPCNAS, "data", each.cifar),
        ("data, arrays", "Python"): lambda each: timed(*arrays, each.npz),
        ("data, folders", line): lambda each: timed(*HPCNAS, "data", each.folders),
        ("data, CSV", line): lambda each: timed(*HPCNAS, "data", each.csv),
        ("data, cached folders", line): lambda each: timed(*HPCNAS, "data", cached(each.folders)),
        ("describe", line): lambda each: timed(*HPCNAS, "describe", NETWORK, "--data", cached(each.npz)),
        ("describe, folders", line): lambda each: timed(*HPCNAS, "describe", NETWORK, "--data", each.folders),
        ("first candidate", line): lambda each: first_candidate(each.npz, *HPCNAS, *brief),
        ("first candidate, colour", line): lambda each: first_candidate(each.cifar, *HPCNAS, *brief),
        ("first candidate", "mpirun"): lambda each: first_candidate(each.npz, *launcher, *HPCNAS, *brief),
        ("first candidate", "Python"): lambda each: first_candidate(each.npz, *search),
        ("status", line): lambda each: timed(*HPCNAS, "status", each.run),
        ("report", line): report,
        ("continue", line): continuing,
        ("plan", line): lambda each: timed(*HPCNAS, "plan", "--data", cached(each.npz), "--time", "1h"),
        ("predict", line): lambda each: with_model("predict", each, each.folders, "--probabilities"),
        ("predict", "Python"): lambda each: timed(*predict, model(each.folder.parent), each.folders),
        ("embed", "Python"): lambda each: timed(*embed, model(each.folder.parent), each.npz),
        ("evaluate", line): lambda each: with_model(
            "evaluate", each, cached(each.folders), "--out", each.folder / "evaluation"
        ),
        ("fine-tune, one step", line): lambda each: with_model(
            "train", each, "--data", cached(each.npz), "--epochs", 0.001, "--out", each.folder / "tuned"
        ),
        ("export", line): lambda each: with_model("export", each, "--onnx", each.folder / "model.onnx"),
        ("export", "Python"): lambda each: timed(
            *export, model(each.folder.parent), each.folder / "model.onnx"
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--sizes", nargs="+", type=int, default=[1000, 10_000, 100_000])
    parser.add_argument("--cases", nargs="+", help="only those whose names begin so")
    parser.add_argument("--launcher", type=shlex.split, default="mpirun -n 3")
    given = parser.parse_args()
    results = ResultsFile(given.out, COLUMNS)
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"HPCNAS_CACHE": f"{folder}/cache", "SLEEP": "[0]"}
        for size in given.sizes:
            inputs = Inputs(Path(folder, str(size)), size)
            for (case, interface), measure in cases(given.launcher).items():
                cell = {"case": case, "interface": interface, "size": size}
                if case.startswith(tuple(given.cases or [""])) and not results.find(cell):
                    row = cell | measure(inputs)
                    results.append(row)
                    print(*row.values(), sep="\t", flush=True)


if __name__ == "__main__":
    main()
