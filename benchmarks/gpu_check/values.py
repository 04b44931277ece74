"""Takes a few training steps on the CPU, or takes them as a GPU does and compares the weights with those.

The networks have most of their kernels in common, so on a GPU the later ones come from the kernel cache.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
from safetensors.numpy import load_file

from benchmarks.results_file import ResultsFile
from hpcnas import data
from hpcnas.architecture import parse
from hpcnas.training.backend import detect, for_gpu
from hpcnas.training.job import CandidateJob
from hpcnas.training.recipes import RECIPES
from hpcnas.training.trainer import Trainer
from hpcnas.training.variables import Variables

# None has dropout, whose masks follow the device's layout.
NETWORKS = (
    "convbn(16,pool=2) convbn(32,pool=2) flip(0.5) shift(2)",
    "convbn(16,pool=2) convbn(32,pool=2) res gap wd(1) cutout(6)",
    "convbn(16,pool=2) convbn(32,pool=2) flip(0.5) shift(2) wd(3)",
    "convbn(16,pool=2) convbn(32,pool=2) regionmax(2) dense(32,act=tanh) warp(0.1)",
)
STEPS = 3
# Of the weights' change and of the loss. Rounding flips the sign of a small gradient, which moves a weight
# as far as a large one does, so the first is wide. A wrong kernel gives an error near 1.
TOLERANCES = {"float32": (0.05, 0.001), "bfloat16": (0.25, 0.02)}
COLUMNS = ("architecture", "dtype", "step_error", "loss_error", "agrees")


def train(trainer: Trainer, text: str, file: Path) -> float:
    """Saves the weights, and returns the loss of the steps."""
    outcome = trainer.run(CandidateJob(text, RECIPES["default"], STEPS, save_to=str(file)))
    if outcome.status != "ok":
        raise RuntimeError(f"{text}: {outcome.message}")
    return outcome.loss


def compare(trainer: Trainer, text: str, on_cpu: Path) -> dict:
    dtype = trainer.backend.dtype
    loss = train(trainer, text, own := on_cpu.with_suffix(f".{dtype}"))
    variables = Variables(parse(text), trainer.task)
    first, expected, found = (
        np.concatenate([weights[name].ravel() for name in variables.params])
        for weights in (variables.initial(0), load_file(on_cpu), load_file(own))
    )
    errors = (
        float(np.linalg.norm(found - expected) / np.linalg.norm(expected - first)),
        abs(loss / float(on_cpu.with_suffix(".loss").read_text()) - 1),
    )
    agrees = all(error < most for error, most in zip(errors, TOLERANCES[dtype], strict=True))
    return dict(zip(COLUMNS, (text, dtype, *errors, "yes" if agrees else "no"), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of the CPU's weights")
    parser.add_argument("--compare-into", type=Path, metavar="FILE.csv")
    given = parser.parse_args()
    sample = data.prepare("sample", data.DataOptions(val_size=128))
    files = {text: given.folder / f"{number}.cpu" for number, text in enumerate(NETWORKS)}
    if not given.compare_into:
        trainer = Trainer(sample, detect())
        for text, file in files.items():
            file.with_suffix(".loss").write_text(str(train(trainer, text, file)))
        return
    jax.config.update("jax_default_matmul_precision", "highest")  # or float32 would have ten bits
    gpu = detect() if detect().fused else for_gpu(1 << 32)
    results = ResultsFile(given.compare_into, COLUMNS)
    for dtype in dict.fromkeys(("float32", gpu.dtype)):
        trainer = Trainer(sample, replace(gpu, dtype=dtype))
        with ThreadPoolExecutor(2) as slots:
            for row in slots.map(compare, [trainer] * len(files), files, files.values()):
                results.append(row)


if __name__ == "__main__":
    main()
