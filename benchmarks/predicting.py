"""Times a saved model's predictions in float32, beside PyTorch's and onnxruntime's on the same cores.

taskset -c 0,1 python -m benchmarks.predicting --out results/predicting.csv

Each contender turns the same 8-bit images into probabilities, in a process of its own. hpcnas runs as in a
user's script, and its time includes compiling. A peer gets the trainers' malloc settings, and the fastest of
several batch sizes, which it finds off the clock.
"""

import argparse
import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

import hpcnas
from benchmarks.results_file import ResultsFile
from hpcnas.cluster.devices import Placement, own_cores
from hpcnas.model.latency import cpu_name

NETWORK = "convbn(24,k=3,pool=2) convbn(40,k=3,pool=2) res(k=3) convbn(80,k=3,pool=2) res(k=3) gap"
CLASSES = 10
BATCHES = (4, 16, 64, 256)
TRIED_IMAGES = 512  # for each batch size
COLUMNS = ("contender", "network", "side", "images", "cores", "repeat", "cpu", "batch", "wall_s", "cpu_s")


def save_model(folder: Path, network: str, side: int) -> None:
    """Saves the network with random weights, which take as long as trained ones."""
    from safetensors.numpy import save

    from hpcnas.architecture import Task, parse
    from hpcnas.data import Preprocessing
    from hpcnas.data.scaling import Scaling
    from hpcnas.runs import saved_model
    from hpcnas.runs.model_card import ModelCard
    from hpcnas.training.variables import Variables

    random, shape = np.random.default_rng(0), (side, side, 3)
    weights = {
        name: np.float32(random.normal(name.endswith(("var", "scale")), 0.05, variable.shape))
        for name, variable in Variables(parse(network), Task(shape, CLASSES)).all.items()
    }
    scaling = Scaling((128.0,) * 3, (64.0,) * 3)
    card = ModelCard(network, [*map(str, range(CLASSES))], Preprocessing(*shape), scaling)
    for name, content in saved_model.files(card, save(weights), b"").items():
        (folder / name).write_bytes(content)
    hpcnas.load(folder).export_onnx(folder / "model.onnx")


def with_onnxruntime(folder: Path) -> Callable:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(own_cores())
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    return lambda images: session.run(["probabilities"], {"images": images})[0]


def with_torch(folder: Path) -> Callable:
    import torch

    from benchmarks.throughput.with_torch import modules

    torch.set_num_threads(len(own_cores()))
    saved = hpcnas.load(folder)
    layers = (modules(placed.layer, placed.input) for placed in saved.architecture.place(saved.task))
    model = torch.nn.Sequential(*(module for layer in layers for module in layer))
    model.to(memory_format=torch.channels_last).eval()

    @torch.inference_mode()
    def predict(images: np.ndarray) -> np.ndarray:
        scaled = torch.from_numpy(images).permute(0, 3, 1, 2).float().sub_(128).div_(64)
        return model(scaled).softmax(1).numpy()

    return predict


PEERS = {"onnxruntime": with_onnxruntime, "torch": with_torch}


def in_batches(predict: Callable, batch: int, images: np.ndarray) -> np.ndarray:
    return np.concatenate([predict(images[start : start + batch]) for start in range(0, len(images), batch)])


def timed(predict: Callable, images: np.ndarray) -> dict[str, float]:
    began, used = time.perf_counter(), time.process_time()
    probabilities = predict(images)
    seconds = {"wall_s": time.perf_counter() - began, "cpu_s": time.process_time() - used}
    assert probabilities.shape == (len(images), CLASSES) and np.isfinite(probabilities).all()
    return seconds


def measure(contender: str, folder: Path, count: int, side: int) -> dict[str, float]:
    images = np.random.default_rng(0).integers(0, 256, (count, side, side, 3), np.uint8)
    if contender == "hpcnas":
        import_module("hpcnas.model.runner")  # off the clock, as are the peers' imports
        return timed(hpcnas.load(folder).probabilities, images)
    predict = PEERS[contender](folder)

    def trial_s(batch: int) -> float:
        predict(images[:batch])
        return timed(partial(in_batches, predict, batch), images[:TRIED_IMAGES])["wall_s"]

    batch = min(BATCHES, key=trial_s)
    return timed(partial(in_batches, predict, batch), images) | {"batch": batch}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--network", default=NETWORK)
    parser.add_argument("--side", type=int, default=32, help="of the images, which have three channels")
    parser.add_argument("--images", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--contenders", nargs="+", choices=["hpcnas", *PEERS], default=["hpcnas", *PEERS])
    given = parser.parse_args()

    os.environ["JAX_PLATFORMS"] = "cpu"
    results, cores = ResultsFile(given.out, COLUMNS), own_cores()
    task = {"network": given.network, "side": given.side, "images": given.images, "cores": len(cores)}
    with TemporaryDirectory() as folder:
        save_model(Path(folder), given.network, given.side)
        for repeat, contender in product(range(given.repeats), given.contenders):
            cell = task | {"contender": contender, "repeat": repeat, "cpu": cpu_name()}
            if results.find(cell):
                continue
            with (
                patch.dict(os.environ, Placement("", cores).environment() if contender in PEERS else {}),
                ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
            ):
                found = process.submit(measure, contender, Path(folder), given.images, given.side).result()
            results.append(cell | found)
            print(f"{contender:<12}{found['wall_s']:7.2f} s, and {found['cpu_s']:.2f} s of CPU", flush=True)


if __name__ == "__main__":
    main()
