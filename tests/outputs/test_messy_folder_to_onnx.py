import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import hpcnas

NAMES = ("=dark", "café $x$", "light & bright")


def command(*words):
    ended = subprocess.run([sys.executable, "-m", "hpcnas", *words], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return ended


def make_messy_folder():
    """The classes overlap in brightness, so no network is always right."""
    random = np.random.default_rng(0)
    for split, count in (("Train", 60), ("TEST", 20)):
        for level, name in enumerate(NAMES):
            folder = Path("photos", split, name)
            folder.mkdir(parents=True)
            (folder / ".DS_Store").write_text("clutter")
            for number in range(count):
                shape = (11, 9) if number % 7 == 0 else (8, 8)
                grey = (
                    random.normal(random.normal(60 + 65 * level, 22), 8, shape).clip(0, 255).astype(np.uint8)
                )
                image, suffix = [
                    (Image.fromarray(grey), "png"),
                    (Image.fromarray(np.dstack([grey, grey, grey | 7])), "JPG"),
                    (Image.fromarray(grey).convert("RGBA"), "PNG"),
                    (Image.fromarray(grey).convert("P"), "gif"),
                    (Image.fromarray(grey.astype(np.uint16) * 257), "tif"),
                ][number % 5]
                image.save(folder / f"photo {number}.{suffix}")
    Path("photos/TEST", NAMES[0], "torn.jpg").write_bytes(b"\xff\xd8 torn")


def test_from_a_messy_folder_through_search_report_predict_and_onnx():
    make_messy_folder()
    tiny = "--trials", "2", "--max-flops", "60k", "--epochs", "20", "--workers", "1"
    assert "Report: run/report.html" in command("--data", "photos", "--out", "run", *tiny).stdout
    with Path("run/summary.csv").open() as file:
        accuracy = float(next(csv.DictReader(file))["test_accuracy"])
    assert 0.6 < accuracy < 1

    command("report", "run", "--out", "again")
    page = Path("run/report.html").read_text()
    assert f"{accuracy:.2%} test accuracy on photos" in page and "light &amp; bright" in page
    assert Path("again/report.html").read_text() == page

    predicted = command("predict", "run", "photos/TEST")
    rows = list(csv.DictReader(io.StringIO(predicted.stdout)))
    assert [Path(row["file"]).name for row in rows if not row["label"]] == ["torn.jpg"]
    assert "torn.jpg" in predicted.stderr
    files, labels = zip(
        *((row["file"], row["label"].lstrip("'")) for row in rows if row["label"]), strict=True
    )
    right = [Path(file).parent.name == label for file, label in zip(files, labels, strict=True)]
    assert np.mean(right) == pytest.approx(accuracy, abs=1e-6)

    command("export", "run/best", "--onnx", "model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    names = json.loads(session.get_modelmeta().custom_metadata_map["class_names"])
    images = np.array([*map(hpcnas.load("run").card.preprocessing.read_file, files)])
    (probabilities,) = session.run(["probabilities"], {"images": images})
    assert tuple(names[answer] for answer in probabilities.argmax(1)) == labels
