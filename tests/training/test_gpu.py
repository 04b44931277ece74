"""Runs two parts of `make gpu-check`: on a GPU with HPCNAS_TEST_GPU=1, or else as a rehearsal."""

import os
import subprocess
import sys

import pytest

from tests.launching import ROOT, rows

ON_GPU = bool(os.environ.get("HPCNAS_TEST_GPU"))


@pytest.mark.skipif(not (ON_GPU or os.environ.get("HPCNAS_TEST_OFFLINE")), reason="takes minutes")
def test_the_values_agree_and_a_search_works(tmp_path):
    command = [sys.executable, "-m", "benchmarks.gpu_check", "--out", tmp_path, "--parts", "values", "search"]
    status = subprocess.run([*command, *["--rehearse"] * (not ON_GPU)], cwd=ROOT).returncode
    results = rows(tmp_path / "results.csv")
    assert [row["verdict"] for row in results] == ["passed"] * 2 and status == 0, results
