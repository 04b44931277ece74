"""The train command on a saved model's folder, with real training."""

import shutil

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

import hpcnas
from hpcnas.engine.progress import Display
from hpcnas.errors import InputError
from hpcnas.runs.summary import summarise
from hpcnas.workflow.entry import start_run
from tests import launching
from tests.launching import ROOT, rows
from tests.outputs.undrawn import undrawn  # noqa: F401
from tests.pretend import TRAINER

pytestmark = pytest.mark.usefixtures("undrawn")


def striped(stripe_rows, names, seed, count=300, channels=1):
    """Makes noisy images whose class is the row of a bright stripe."""
    classes = np.arange(count) % len(names)
    images = np.random.default_rng(seed).integers(0, 120, (count, 8, 8, channels), np.uint8)
    images[np.arange(count), np.array(stripe_rows)[classes]] += 120
    return images, np.array(names)[classes]


def saved(path, images, labels):
    np.savez(path, x_train=images, y_train=labels)
    return path


def fine_tune(model, data, out, **given):
    given = {"architecture": str(model), "data": str(data), "out": str(out), "workers": 1} | given
    return start_run("train", given, None, 0.0, Display(quiet=True))


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    data = saved(folder / "data.npz", *striped([0, 3, 6], ["top", "middle", "low"], 0))
    return fine_tune("convbn(8) dense(16)", data, folder / "run", epochs=15, batch=32).path


def test_known_classes_keep_what_was_learnt_even_in_other_channels(first, tmp_path):
    images, labels = striped([6, 0], ["low", "top"], 1, channels=3)
    before = {file: file.read_bytes() for file in (first / "best").iterdir()}
    words = "--data", saved(tmp_path / "data.npz", images, labels), "--epochs", 0.01, "--workers", 1
    launching.hpcnas("train", first, *words, "--out", tmp_path / "run")
    (row,) = rows(tmp_path / "run/summary.csv")
    assert float(row["epochs"]) < 1 and float(row["test_accuracy"]) > 0.95
    assert before == {file: file.read_bytes() for file in (first / "best").iterdir()}


def test_new_classes_are_learnt_and_old_training_images_are_never_held_out(first, tmp_path):
    old = striped([0, 3, 6], ["top", "middle", "low"], 0)
    new = striped([0, 3, 6, 7], ["top", "middle", "low", "edge"], 2, count=400)
    data = saved(tmp_path / "data.npz", *map(np.concatenate, zip(old, new, strict=True)))
    copy = shutil.copytree(first / "best", tmp_path / "model")
    run = fine_tune(copy, data, tmp_path / "run", epochs=15, batch=32, split_seed=5)

    images, labels = striped([0, 7], ["top", "edge"], 3, count=50)
    assert (hpcnas.load(run.path).predict(images) == labels).mean() > 0.95
    before, after = ([row["split"] for row in rows(path / "splits.csv")] for path in (first, run.path))
    assert {now for was, now in zip(before, after, strict=False) if was == "train"} == {"train"}
    assert ("val", "test") not in zip(before, after, strict=False)
    assert {"val", "test"} <= set(after[300:])


def test_on_the_same_images_the_test_split_holds_none_that_chose_the_model(first, tmp_path):
    run = fine_tune(first, first.parent / "data.npz", tmp_path / "run", trainer=TRAINER, split_seed=5)
    before, after = ([row["split"] for row in rows(path / "splits.csv")] for path in (first, run.path))
    assert after == before
    assert "chosen on 30," in str(hpcnas.load(first).evaluate(first.parent / "data.npz"))


def test_a_model_that_begins_with_a_resize_takes_other_channels_too(stripes, tmp_path):
    model = fine_tune("resize(6,6) convbn(8)", stripes, tmp_path / "grey", epochs=1).path
    data = saved(tmp_path / "data.npz", *striped([6, 0], ["low", "top"], 1, channels=3))
    assert hpcnas.load(fine_tune(model, data, tmp_path / "run", epochs=0.01).path).task.shape[2] == 3


def test_classes_named_like_decimals_are_found_again_in_a_table(tmp_path):
    images, labels = striped([0, 3, 6], ["0.0", "0.5", "1.0"], 0, count=90)
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (tmp_path / "data" / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[..., 0]).save(tmp_path / "data" / label / f"{number}.png")
    run = fine_tune("convbn(8)", tmp_path / "data", tmp_path / "run", epochs=1)
    evaluation = hpcnas.load(run.path).evaluate(run.path / "splits.csv")
    assert not evaluation.unknown and not evaluation.missing


def test_the_summary_and_the_test_metrics_give_the_same_auc(tmp_path):
    images, labels = striped([0, 3, 6], ["top", "middle", "low"], 0, count=900)
    labels[::2] = np.random.default_rng(0).permutation(labels[::2])
    data = saved(tmp_path / "data.npz", images, labels)
    run = fine_tune("convbn(8)", data, tmp_path / "run", epochs=10, metric="auc")
    auc = next(row for row in rows(run.path / "test-metrics.csv") if row["metric"] == "auc")
    assert float(auc["value"]) == pytest.approx(run.history.finished("test")[0].score, abs=1e-4)


def test_a_released_model_is_fine_tuned_only_where_no_split_could_leak(tmp_path):
    model = shutil.copytree(ROOT / "tests/released/format-1-8-bit/best", tmp_path / "model")
    height, width, channels = hpcnas.load(model).task.shape
    images = np.random.default_rng(0).integers(0, 256, (90, height, width, channels), np.uint8)
    labels = np.arange(90) % 2
    with pytest.raises(InputError, match="did not record its training images"):
        fine_tune(model, saved(tmp_path / "whole.npz", images, labels), tmp_path / "run")
    parts = {"train": slice(50), "val": slice(50, 70), "test": slice(70, 90)}
    arrays = {f"x_{name}": images[part] for name, part in parts.items()}
    np.savez(tmp_path / "split.npz", **arrays, **{f"y_{name}": labels[part] for name, part in parts.items()})
    run = fine_tune(model, tmp_path / "split.npz", tmp_path / "run", epochs=1)
    assert hpcnas.load(run.path).class_names == ["0", "1"]
    assert "may have seen some" in str(hpcnas.load(run.path).evaluate(tmp_path / "whole.npz"))
    with pytest.raises(InputError, match="did not record its training images"):
        fine_tune(run.path, tmp_path / "whole.npz", tmp_path / "again")


@pytest.mark.parametrize(
    ("given", "message"), [({}, "leaves the model as it is"), ({"image_size": "16"}, "images of 8x8")]
)
def test_what_would_spoil_the_model_is_refused(first, stripes, tmp_path, given, message):
    with pytest.raises(InputError, match=message):
        fine_tune(first, stripes, tmp_path if given else first, **given)


def test_the_sample_never_stands_in_for_forgotten_data(first, tmp_path):
    with pytest.raises(InputError, match="name them with --data"):
        start_run("train", {"architecture": str(first), "out": str(tmp_path)}, None, 0.0, Display(True))


def test_a_run_is_continued_only_from_the_weights_that_it_began_with(first, stripes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = shutil.copytree(first / "best", tmp_path / "model (1)")
    fine_tune(model.name, stripes, "run", trainer=TRAINER)
    fine_tune(first, stripes, "run", trainer=TRAINER)  # the same model, in another place
    weights = hpcnas.load(model).weights
    save_file(weights | {"0.kernel": -weights["0.kernel"]}, model / "weights.safetensors")
    with pytest.raises(InputError, match="starts from other weights"):
        fine_tune(model, stripes, "run", trainer=TRAINER, seeds=2)


def test_the_model_is_kept_if_fine_tuning_spoils_it(first, tmp_path, monkeypatch):
    monkeypatch.setattr("hpcnas.workflow.fine_tuning._LEARNING_RATE", 100)
    data = saved(tmp_path / "data.npz", *striped([0, 3, 6], ["top", "middle", "low"], 4))
    for seeds in (1, 2):
        run = fine_tune(first, data, tmp_path / "run", epochs=1, seeds=seeds)
        winner, *trained = rows(run.path / "summary.csv")
        assert [row["seed"] for row in trained] == ["0", "1"][:seeds]
        assert winner["role"] == "winner" and float(winner["test_accuracy"]) > 0.95
    page = (run.path / "report.html").read_text()
    assert "that it began with" in page
    for text in (page, summarise(run)):  # they give the saved model's score, not the mean of the spoilt seeds
        assert "over 2 seeds" not in text and f"{float(winner['test_accuracy']):.2%}" in text
    np.testing.assert_array_equal(*(hpcnas.load(path).weights["0.kernel"] for path in (first, run.path)))
