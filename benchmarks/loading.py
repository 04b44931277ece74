"""The time and memory that decoding and splitting take, first with an empty cache and then from the cache.

python -m benchmarks.loading --images 100000 --checkouts . ../another-checkout
"""

import argparse
import os
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

CLASSES = 10
SIDE = 32
LOAD = "import sys; from hpcnas import data; data.prepare(sys.argv[1])"


def write_data(folder: Path, kind: str, count: int) -> Path:
    """Writes smooth colour images as an .npz or as class folders of files. One in 50 is a mirrored copy."""
    random, labels = np.random.default_rng(0), np.arange(count) // 2 % CLASSES
    images = np.empty((count, SIDE, SIDE, 3), np.uint8)
    for index in range(count):
        coarse = Image.fromarray(random.integers(0, 256, (7, 7, 3), np.uint8))
        images[index] = np.asarray(coarse.resize((SIDE, SIDE)))
    images[1::50] = images[:-1:50, :, ::-1]
    if kind == "npz":
        np.savez(folder / "data.npz", x=images, y=labels)
        return folder / "data.npz"
    for label in range(CLASSES):
        (folder / "data" / f"class{label}").mkdir(parents=True)
    for index, (image, label) in enumerate(zip(images, labels.tolist(), strict=True)):
        Image.fromarray(image).save(folder / "data" / f"class{label}" / f"{index}.{kind}")
    return folder / "data"


def load(checkout: Path, source: Path, cache: str) -> tuple[float, float, float]:
    """Loads the data in a new process. Returns its seconds, its CPU seconds and its most resident MB."""
    start = time.perf_counter()
    environment = os.environ | {"HPCNAS_CACHE": cache, "PYTHONPATH": str(checkout.resolve())}
    with subprocess.Popen([sys.executable, "-c", LOAD, source], cwd=checkout, env=environment) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Loading failed in {checkout}.")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[100_000])
    parser.add_argument("--kinds", nargs="+", choices=["jpg", "png", "npz"], default=["jpg", "npz"])
    parser.add_argument("--checkouts", type=Path, nargs="+", default=[Path()])
    parser.add_argument("--repeats", type=int, default=3, help="each figure is the median of this many")
    options = parser.parse_args()
    print("kind,images,checkout,cache,seconds,cpu_seconds,most_resident_mb")
    for kind, count in product(options.kinds, options.images):
        # Another process writes the data, since this one's memory would count as that of the loads.
        with TemporaryDirectory() as folder, ProcessPoolExecutor(1) as writer:
            source = writer.submit(write_data, Path(folder), kind, count).result()
            writer.shutdown()
            results = defaultdict(list)
            for _, checkout in product(range(options.repeats), options.checkouts):
                with TemporaryDirectory() as cache:
                    for state in ("empty", "filled"):
                        results[checkout, state].append(load(checkout, source, cache))
        for key, rows in results.items():
            print(kind, count, *key, *np.median(rows, axis=0).round(2), sep=",", flush=True)


if __name__ == "__main__":
    main()
