"""Run folders that releases have written. Add some for each new format, and never edit an old one."""

import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from scipy.special import softmax

import hpcnas
from hpcnas import data
from hpcnas.report import write_report
from hpcnas.runs.run import Run
from hpcnas.runs.summary import summarise
from tests.launching import hpcnas as command
from tests.launching import rows
from tests.released.scans import write_scans

RELEASED = Path(__file__).parent
FINISHED = ("format-1-8-bit", "format-1-12-bit")
KILLED = tuple(f"{name}-killed" for name in FINISHED)


def with_new_columns(trials):
    return [row | {"parent": ""} for row in trials]


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Copies a stored run beside its data, and returns its folder and the images whose answers are stored."""
    monkeypatch.chdir(tmp_path)

    def copy(name):
        images = (
            write_scans(tmp_path / "scans")[::6] if "12-bit" in name else data.prepare("sample").images[:40]
        )
        return shutil.copytree(RELEASED / name, tmp_path / "run"), images

    return copy


@pytest.mark.parametrize("name", FINISHED)
def test_its_model_predicts_and_exports_as_it_did(stored, name):
    folder, images = stored(name)
    model, expected = hpcnas.load(folder), np.load(RELEASED / "format-1-probabilities.npz")[name]
    np.testing.assert_allclose(model.probabilities(images), expected, atol=1e-4)
    model.export_onnx("model.onnx")
    pixels = model.card.preprocessing.convert_arrays(images)
    (exported,) = onnxruntime.InferenceSession("model.onnx").run(["probabilities"], {"images": pixels})
    assert pixels.dtype == np.uint8
    np.testing.assert_allclose(exported, expected, atol=1e-4)
    module, variables = model.flax()
    np.testing.assert_allclose(softmax(module.apply(variables, pixels), axis=1), expected, atol=1e-4)


@pytest.mark.parametrize("name", FINISHED + KILLED)
def test_it_is_summarised_and_reported(stored, name):
    folder, _ = stored(name)
    best = (
        rows(folder / "summary.csv")
        or [max(rows(folder / "trials.csv"), key=lambda row: float(row["fitness"]))]
    )[0]
    assert best["architecture"] in summarise(Run(folder))
    assert best["architecture"] in write_report([folder]).read_text()


@pytest.mark.parametrize("name", FINISHED)
def test_it_is_extended_without_losing_or_repeating_a_candidate(stored, search, name):
    folder, _ = stored(name)
    before, winner = rows(folder / "trials.csv"), rows(folder / "summary.csv")[0]
    search(data=Run(folder).info.settings["data"], trials=len(before) + 8)
    after = rows(folder / "trials.csv")
    assert after[: len(before)] == with_new_columns(before)
    assert len({row["architecture"] for row in after}) == len(before) + 8
    assert float(rows(folder / "summary.csv")[0]["fitness"]) >= float(winner["fitness"])
    assert not list(folder.rglob("*yours*"))


@pytest.mark.parametrize("name", KILLED)
def test_a_killed_run_is_trained_to_its_end_on_the_images_that_it_had(stored, name):
    folder, images = stored(name)
    before, earlier = rows(folder / "trials.csv"), Run(folder).info
    printed, _ = command("--out", folder, cwd=folder.parent)
    run = Run(folder)
    assert run.history.done and run.info.data.fingerprint == earlier.data.fingerprint
    assert rows(folder / "trials.csv")[: len(before)] == with_new_columns(before)
    assert not (folder / "weights").exists()
    assert (
        float(rows(folder / "summary.csv")[0]["test_accuracy"]) > 0.5
        and len(hpcnas.load(folder).predict(images)) == 40
    )
    # Format 1 drew its splits without regard to copies, of which the scans have some.
    assert ("test images have a copy" in printed) == ("12-bit" in name)


def test_an_evaluation_in_its_folder_leaves_it_its_files(stored, search):
    folder, _ = stored("format-1-8-bit")
    hpcnas.load(folder).evaluate("sample").write(folder)
    search(data="sample", trials=len(rows(folder / "trials.csv")) + 1)
    assert not [*folder.rglob("*yours*")]


@pytest.mark.parametrize("name", ["summary.csv", "trials.csv", "report.html", "figures/progress.png"])
def test_a_file_that_the_user_changed_is_kept_although_there_is_no_manifest(stored, search, name):
    folder, _ = stored("format-1-8-bit")
    (folder / "figures").mkdir()
    lines = (folder / name).read_text().splitlines() if name.endswith(".csv") else ["mine"]
    (folder / name).write_text(theirs := "".join(f"{line},note\n" for line in lines))
    search(data="sample", trials=len(rows(folder / "trials.csv")) + 1).write_afterwards({name: b"new"})
    assert [file.read_text() for file in folder.rglob("*yours*")] == [theirs]
