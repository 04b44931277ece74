"""Every way of running a saved model must give the same answer for the same pixels."""

import json
import re

import numpy as np
import onnx
import onnxruntime
import pytest
import tifffile
from numpy.testing import assert_allclose
from PIL import Image

import hpcnas
from hpcnas import data
from tests.launching import ROOT

NETWORK = "conv(4) flatten"


@pytest.mark.parametrize(
    ("shape", "offset", "dtype"),
    [((9, 7, 5), 3e4, "float32"), ((1, 60, 2), -0.5, "float32"), ((8, 8, 1), 1e12, "float64")],
)
def test_onnx_flax_and_predict_agree_on_deep_images(saved, shape, offset, dtype):
    random = np.random.default_rng(0)
    images = offset + random.integers(0, 100, (150, *shape))
    for odd in (offset + 1e4, offset - 1e4, np.nan, -np.inf, -3.4e38):
        images[random.random(images.shape) < 0.01] = odd
    images[0, :3, :3], images[1, :3, :3] = offset + 1e4, np.nan
    dataset = data.from_arrays(images, np.arange(150) % 3)
    assert all(-20 < tails.dead_below < tails.hot_above < 20 for tails in dataset.scaling().tails)

    model = hpcnas.load(saved(NETWORK, dataset=dataset))
    model.export_onnx("model.onnx")
    onnx.checker.check_model("model.onnx", full_check=True)
    images, expected = images.astype(dtype), model.probabilities(images)
    probabilities, logits = onnxruntime.InferenceSession("model.onnx").run(None, {"images": images})
    module, variables = model.flax()
    assert expected.std(0).max() > 1e-2
    assert_allclose(probabilities, expected, atol=1e-4)
    assert_allclose(module.apply(variables, images, training=False), logits, atol=1e-4)
    assert_allclose(model.probabilities(images[7]), expected[7:8], atol=1e-6)


@pytest.mark.parametrize("pad", [False, True])
@pytest.mark.parametrize(
    ("suffix", "bands", "dtype"),
    [
        ("jpg", 3, "uint8"),
        ("jpg", 1, "uint8"),
        ("tif", 1, "uint16"),
        ("tif", 5, "uint16"),
        ("tif", 5, "uint8"),
    ],
)
def test_the_manuals_recipe_gives_the_answer_of_predict(saved, tmp_path, pad, suffix, bands, dtype):
    random = np.random.default_rng(0)

    def write(path, size):
        pixels = random.integers(0, np.iinfo(dtype).max, (*size, bands), dtype).squeeze()
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path) if suffix == "jpg" else tifffile.imwrite(path, pixels)
        return path

    for index in range(18):
        size = [(12, 12), (8, 24), (24, 8)][index // 6] if pad else (12, 12)
        write(tmp_path / "data" / "abc"[index % 3] / f"{index}.{suffix}", size)
    model = hpcnas.load(saved(NETWORK, dataset=data.prepare(tmp_path / "data")))
    model.export_onnx("model.onnx")

    manual = (ROOT / "docs" / "using-results.md").read_text().split("## Export to ONNX")[1]
    recipe, deep_ending = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)[:2]
    if suffix == "tif":
        recipe = "".join(recipe.splitlines(keepends=True)[:-4]) + deep_ending
    for size in ((11, 30), (29, 10), model.task.shape[:2]):
        (expected,) = model.predict_files(write(tmp_path / f"one-more.{suffix}", size))
        exec(recipe, found := {})
        assert json.loads(found["about"]["preprocessing"])["pad"] == pad
        assert found["names"][found["probabilities"].argmax()] == expected.label
        assert found["probabilities"].max() == pytest.approx(expected.confidence, abs=1e-4)
