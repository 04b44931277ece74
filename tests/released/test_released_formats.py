"""Run folders that releases have written. Add one for each new format, and never edit an old one."""

import shutil
from pathlib import Path

import pytest

import hpcnas
from hpcnas import data
from hpcnas.report import write_report
from hpcnas.runs.folder import FORMAT, Run
from hpcnas.runs.summary import summarise
from tests.launching import rows

RELEASED = Path(__file__).parent


@pytest.fixture(params=range(1, FORMAT + 1))
def folder(request, tmp_path):
    return shutil.copytree(RELEASED / f"format-{request.param}-8-bit", tmp_path / "run")


def test_its_model_scores_as_it_did(folder):
    sample, model = data.prepare("sample"), hpcnas.load(folder)
    answers = model.probabilities(sample.images[sample.test]).argmax(1)
    recorded = float(rows(folder / "summary.csv")[0]["test_accuracy"])
    assert (answers == sample.labels[sample.test]).mean() == pytest.approx(recorded, abs=0.003)


def test_it_is_summarised_and_reported(folder):
    winner = rows(folder / "summary.csv")[0]["architecture"]
    assert winner in summarise(Run(folder)) and winner in write_report([folder]).read_text()


def test_it_is_extended_without_losing_or_repeating_a_candidate(folder, search):
    before = rows(folder / "trials.csv")
    search(data="sample", trials=len(before) + 8)
    after = rows(folder / "trials.csv")
    assert after[: len(before)] == before
    assert len({row["architecture"] for row in after}) == len(before) + 8
