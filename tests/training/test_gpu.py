"""Needs a GPU: `make gpu-check` runs it."""

import os

import jax
import pytest

from hpcnas import data
from hpcnas.training.backend import detect
from hpcnas.training.job import CandidateJob
from hpcnas.training.loop import Trainer
from hpcnas.training.recipes import RECIPES
from tests.launching import hpcnas, rows

pytestmark = pytest.mark.skipif(not os.environ.get("HPCNAS_TEST_GPU"), reason="needs a GPU")


def test_bfloat16_on_the_gpu_reaches_the_accuracy_of_the_cpu():
    assert jax.default_backend() == "gpu"
    job = CandidateJob(
        "convbn(32,pool=2) res convbn(64,pool=2) dense(128,dropout=0.2)", RECIPES["default"], 300
    )
    assert Trainer(data.prepare("sample"), detect()).run(job).accuracy > 0.87


def test_a_search_over_several_ranks(tmp_path):
    env = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    hpcnas("--device", "gpu", "--time", "90s", "--out", tmp_path, ranks=3, env=env)
    trials = rows(tmp_path / "trials.csv")
    assert {row["status"] for row in trials} <= {"ok", "out_of_time"} and all(
        ":gpu" in row["device"] for row in trials
    )
    assert float(rows(tmp_path / "summary.csv")[0]["test_accuracy"]) > 0.87
