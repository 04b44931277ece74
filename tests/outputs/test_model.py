import csv
import io
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import hpcnas
from hpcnas.csv_text import to_csv
from hpcnas.data import limits
from hpcnas.model.predictions_csv import print_predictions

IMAGES = np.random.default_rng(0).integers(0, 256, (130, 4, 4), np.uint8)


def test_probabilities_follow_from_the_saved_scaling_and_weights(saved):
    model = hpcnas.load(saved("flatten"))
    logits = (IMAGES.reshape(130, 16) - 100.0) / 50 @ model.weights["output.kernel"]
    odds = np.exp(logits + model.weights["output.bias"])
    np.testing.assert_allclose(model.probabilities(IMAGES), odds / odds.sum(1, keepdims=True), atol=1e-5)
    assert model.predict(IMAGES).tolist() == ["abc"[answer] for answer in odds.argmax(1)]
    assert model.predict(IMAGES[:, None] * 1.0).tolist() == model.predict(IMAGES).tolist()
    assert model.predict(IMAGES[5]).tolist() == [model.predict(IMAGES)[5]]
    assert model.probabilities(IMAGES[:0]).shape == (0, 3)
    assert model.predict(IMAGES[:0]).tolist() == []


def test_unreadable_files_keep_their_rows_and_shift_no_other(saved, capsys, monkeypatch):
    monkeypatch.setattr("hpcnas.model.runner._BATCHES_A_CALL", 1)  # so that the files take several rounds
    model = hpcnas.load(saved("flatten"))
    Path("new").mkdir()
    for number, image in enumerate(IMAGES):
        Image.fromarray(image).save(f"new/{number:03}.png")
    Path("new/003.png").write_text("not an image")
    Image.new("L", (40, 40)).save("new/128.png")
    monkeypatch.setattr(limits, "FILE_PIXELS", 1000)

    print_predictions(model, ["new"])
    printed = capsys.readouterr()
    rows = list(csv.DictReader(io.StringIO(printed.out)))
    assert [row["file"] for row in rows] == [f"new/{number:03}.png" for number in range(130)]
    expected = ["" if number in (3, 128) else label for number, label in enumerate(model.predict(IMAGES))]
    assert [row["label"] for row in rows] == expected
    assert float(rows[129]["confidence"]) == pytest.approx(model.probabilities(IMAGES[129]).max(), abs=1e-5)
    assert all(text in printed.err for text in ("003.png", "128.png", "2 of 130"))

    with pytest.raises(hpcnas.InputError, match="no image could be read"):
        print_predictions(model, ["new/003.png"])


def test_names_stay_text(saved, capsys):
    model = hpcnas.load(saved("flatten", names=["=1+1", "=2,2", "=SUM(A1)"]))
    files = ["@a.png", os.fsdecode(b"caf\xe9.png")]
    for file in files:
        Image.fromarray(IMAGES[0]).save(file)
    print_predictions(model, files)
    label = "'" + model.predict(IMAGES[0])[0]
    rows = [row[:2] for row in csv.reader(io.StringIO(capsys.readouterr().out))]
    assert rows == [["file", "label"], ["'@a.png", label], ["caf\\xe9.png", label]]


def test_best_works_alone_and_damage_is_named(saved):
    shutil.copytree(saved("flatten") / "best", "gift")
    assert hpcnas.load("gift").class_names == ["a", "b", "c"]
    with pytest.raises(hpcnas.InputError, match="predict_files"):
        hpcnas.load("gift").predict("photo.png")
    with pytest.raises(hpcnas.InputError, match="Cannot read nowhere"):
        hpcnas.load("gift").predict_files("nowhere")

    shutil.copy(saved("gap") / "best" / "weights.safetensors", "gift")
    with pytest.raises(hpcnas.InputError, match="not those of the saved architecture"):
        hpcnas.load("gift").predict(IMAGES)
    Path("gift/weights.safetensors").write_bytes(b"cut short")
    with pytest.raises(hpcnas.InputError, match="damaged or incomplete"):
        hpcnas.load("gift")
    with pytest.raises(hpcnas.InputError, match="no trained model"):
        hpcnas.load("nowhere")


def test_signed_numbers_are_no_formulas():
    labels = [{"label": each} for each in ("-1", "+1", "-0.5", "-1+1", "-", "+a")]
    assert to_csv(labels, ["label"], header=False).split() == [b"-1", b"+1", b"-0.5", b"'-1+1", b"'-", b"'+a"]


def test_predicting_leaves_a_gpus_memory_to_a_later_search(saved, monkeypatch):
    name, seen = "XLA_PYTHON_CLIENT_PREALLOCATE", []
    monkeypatch.delenv(name, raising=False)
    model = hpcnas.load(saved("gap"))
    monkeypatch.setattr("jax.devices", lambda: seen.append(os.environ.get(name)))
    model.flax()
    assert seen[0] == "false" and name not in os.environ


def test_several_threads_and_calls_keep_the_images_in_order(saved, monkeypatch):
    folder = saved("convbn(4) gap")
    expected = hpcnas.load(folder).probabilities(IMAGES)
    for name, value in {"_CPU_BATCH": 4, "_BATCHES_A_CALL": 3, "own_cores": lambda: range(3)}.items():
        monkeypatch.setattr(f"hpcnas.model.runner.{name}", value)
    assert expected.std(0).max() > 1e-3
    np.testing.assert_allclose(hpcnas.load(folder).probabilities(IMAGES), expected, atol=1e-5)
