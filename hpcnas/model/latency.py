"""Times an exported model in onnxruntime: one image at a time, on one CPU core."""

import re
import statistics
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from hpcnas.errors import InputError
from hpcnas.runs.model_card import ModelCard

_LEAST_RUNS, _MOST_RUNS = 3, 500
_ENOUGH_S = 0.15


def can_measure() -> bool:
    """Tells whether the `onnx` extra is installed."""
    return bool(find_spec("onnx") and find_spec("onnxruntime"))


def require_extra() -> None:
    """Raises unless the `onnx` extra is installed."""
    if not can_measure():
        raise InputError("measuring latency needs the 'onnx' extra: pip install onnx onnxruntime")


def measure(card: ModelCard, weights: dict[str, np.ndarray]) -> float:
    """Returns the median seconds for an image. It counts CPU time, so a busy core adds little."""
    require_extra()
    import onnxruntime

    from hpcnas.model.onnx_export import onnx_model

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    exported = onnx_model(card, weights).SerializeToString()
    session = onnxruntime.InferenceSession(exported, options, providers=["CPUExecutionProvider"])
    pixels = np.random.default_rng(0).integers(0, 256, (1, *card.preprocessing.shape))
    feed = {"images": pixels.astype(card.preprocessing.dtype)}

    def once() -> float:
        began = time.thread_time()
        session.run(None, feed)
        return time.thread_time() - began

    once()  # the first run allocates
    times: list[float] = []
    while len(times) < _LEAST_RUNS or (len(times) < _MOST_RUNS and sum(times) < _ENOUGH_S):
        times.append(once())
    return statistics.median(times)


def cpu_name() -> str:
    """Returns the processor's name, which a latency means little without."""
    found = re.search(r"^model name\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1] if found else ""
