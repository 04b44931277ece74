import os
import tempfile

import numpy as np
import pytest

from tests.searching import search  # noqa: F401


def pytest_configure(config):
    """Lets all of a run's processes share what any has compiled for the CPU, which saves minutes."""
    is_for_gpus = os.environ.get("HPCNAS_TEST_GPU") or os.environ.get("HPCNAS_TEST_OFFLINE")
    if is_for_gpus or hasattr(config, "workerinput"):  # xdist's workers inherit the environment
        return
    folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    config.add_cleanup(folder.cleanup)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each process would compile the package anew
    # An entry that a killed process left half written is compiled again.
    ignored = os.environ.get("PYTHONWARNINGS"), "ignore:Error reading persistent compilation cache entry"
    os.environ |= {
        "JAX_COMPILATION_CACHE_DIR": folder.name,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "PYTHONWARNINGS": ",".join(filter(None, ignored)),
    }


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """No test touches the user's cache, or takes the machine's GPUs or Slurm job for its own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HPCNAS_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("SLURM_JOB_ID", raising=False)
        if not os.environ.get("HPCNAS_TEST_GPU"):
            patch.setenv("JAX_PLATFORMS", "cpu")
        yield


@pytest.fixture(scope="session")
def stripes(tmp_path_factory):
    """Noisy 8x8 images whose class is the place of a bright stripe: learnt in a few steps."""
    random = np.random.default_rng(0)
    labels = np.arange(600) % 3
    images = random.integers(0, 120, (600, 8, 8), np.uint8)
    images[np.arange(600), 3 * labels] += 120
    path = tmp_path_factory.mktemp("data") / "stripes.npz"
    np.savez(path, x_train=images[:480], y_train=labels[:480], x_test=images[480:], y_test=labels[480:])
    return str(path)
