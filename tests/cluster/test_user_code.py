"""Blocks and spaces from files outside the package, on real ranks."""

import csv
import io
import json
import shutil

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from tests.launching import ROOT, hpcnas, rows

EXAMPLES = ROOT / "tests" / "examples"


@pytest.mark.parametrize("name", ["gated.py", "shallow.py"])
def test_the_manual_shows_the_examples_that_are_tested(name):
    assert (EXAMPLES / name).read_text() in (ROOT / "docs" / "blocks.md").read_text()


def test_the_manuals_block_is_searched_continued_predicted_and_exported(stripes, tmp_path):
    shutil.copy(EXAMPLES / "gated.py", tmp_path)
    small = "--data", stripes, "--max-flops", "60k", "--batch", 32, "--epochs", 3, "--blocks", "gated"
    hpcnas(*small, "--trials", 2, "--out", "run", ranks=3, cwd=tmp_path)
    _, errors = hpcnas("--trials", 3, "--out", "run", status=2, cwd=tmp_path)
    assert "--blocks gated" in errors
    hpcnas("--trials", 3, "--out", "run", "--blocks", "gated", ranks=3, cwd=tmp_path)
    trials = rows(tmp_path / "run" / "trials.csv")
    assert [row["status"] for row in trials] == ["ok"] * 3
    found = next(row["architecture"] for row in trials if "gated" in row["architecture"])

    # Which candidate wins is chance, so the one with the block is trained for a model that needs it.
    hpcnas("train", found, *small[:2], *small[4:], "--out", "model", ranks=2, cwd=tmp_path)
    assert json.loads((tmp_path / "model/best/model.json").read_text())["blocks"] == {"gated": "gated"}
    images, labels = (np.load(stripes)[name][:9] for name in ("x_test", "y_test"))
    (tmp_path / "new").mkdir()
    for number, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / "new" / f"{number}.png")
    _, errors = hpcnas("predict", "model", "new", status=2, cwd=tmp_path)
    assert "--blocks gated" in errors  # although the module lies right there
    printed, _ = hpcnas("predict", "model", "new", "--blocks", "gated", cwd=tmp_path)
    answers = list(csv.DictReader(io.StringIO(printed)))
    assert [int(row["label"]) for row in answers] == labels.tolist()

    hpcnas("export", tmp_path / "model", "--onnx", tmp_path / "model.onnx", "--blocks", tmp_path / "gated.py")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (probabilities,) = session.run(["probabilities"], {"images": images[..., None]})
    np.testing.assert_allclose(probabilities.max(1), [float(row["confidence"]) for row in answers], atol=1e-4)


@pytest.mark.parametrize("strategy", ["guided", "q-linear"])
def test_the_manuals_space_is_searched_and_continued(stripes, tmp_path, strategy):
    shutil.copy(EXAMPLES / "shallow.py", tmp_path)
    words = "--data", stripes, "--space", "shallow:Shallow", "--strategy", strategy, "--out", "run"
    for trials in (12, 20):
        hpcnas(*words, "--trials", trials, ranks=3, cwd=tmp_path, pretend={})
    networks = {row["architecture"] for row in rows(tmp_path / "run" / "trials.csv")}
    assert len(networks) == 20 and max(len(network.split()) for network in networks) == 3 + 1
    assert {term for network in networks for term in network.split()} == {
        *("convbn(4,k=3)", "convbn(8,k=1)", "maxpool(2)", "dense(16)", "lr(1e-2)", "lr(2e-2)")
    }


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "No module named 'mine'"), ("def", "SyntaxError"), ("1 / 0", "ZeroDivisionError")],
)
def test_a_module_that_cannot_be_imported_gives_one_message(tmp_path, content, cause):
    if content:
        (tmp_path / "mine.py").write_text(content)
    for words in (["--blocks", "mine"], ["--space", "mine:Mine"]):
        _, errors = hpcnas(*words, status=2, cwd=tmp_path)
        assert cause in errors and "Traceback" not in errors


def test_blocks_that_a_strategy_imports_reach_the_workers(stripes, tmp_path):
    shutil.copy(EXAMPLES / "gated.py", tmp_path)
    (tmp_path / "mine.py").write_text(
        "import gated\nfrom hpcnas.strategies.random_search import RandomSearch"
    )
    words = "--data", stripes, "--strategy", "mine:RandomSearch", "--trials", 1, "--workers", 1
    hpcnas(*words, "--out", "run", cwd=tmp_path, pretend={})
    assert json.loads((tmp_path / "run/run.json").read_text())["settings"]["blocks"] == ["gated"]
