import json

import numpy as np
import onnx
import onnxruntime
import pytest

import hpcnas

NETWORKS = (
    "conv(4,k=4,stride=2,act=leaky_relu) avgpool(3,stride=2,pad=same) bn dropout(0.5) "
    "conv(5,k=2,pad=valid,act=hard_sigmoid) flatten dense(7,act=tanh,dropout=0.2) bn dense(6,act=sigmoid)",
    "convbn(4,k=3,pool=2) res(k=2) conv(6,k=1,stride=3,act=linear) maxpool(2,stride=1,pad=same) gap",
    "maxpool(2,stride=3,pad=same) conv(4,k=5) maxpool(3,pad=same) avgpool(2) dense(5)",
)


@pytest.mark.parametrize("architecture", NETWORKS)
def test_onnxruntime_agrees_with_flax_at_any_batch_size(saved, architecture):
    model = hpcnas.load(saved(architecture, (15, 11, 3)))
    model.export_onnx("model.onnx")
    onnx.checker.check_model("model.onnx", full_check=True)
    session = onnxruntime.InferenceSession("model.onnx")
    images = np.random.default_rng(1).integers(0, 256, (131, 15, 11, 3), np.uint8)
    expected = model.probabilities(images)
    assert expected.std(0).max() > 1e-3  # the images matter, so agreement means something
    for count in (1, 7, 131):
        (found,) = session.run(["probabilities"], {"images": images[:count]})
        np.testing.assert_allclose(found, expected[:count], atol=1e-5)


def test_the_file_says_what_it_needs_and_answers(saved):
    hpcnas.load(saved("gap", names=["é", "=1", "a,b"])).export_onnx("deep/model.onnx")
    about = onnxruntime.InferenceSession("deep/model.onnx").get_modelmeta().custom_metadata_map
    assert json.loads(about["class_names"]) == ["é", "=1", "a,b"]
    assert json.loads(about["preprocessing"]).items() >= {"height": 4, "width": 4, "channels": 1}.items()


def test_a_slip_cannot_overwrite_the_weights(saved):
    folder = saved("gap")
    with pytest.raises(hpcnas.InputError, match=r"ends in \.onnx"):
        hpcnas.load(folder).export_onnx(folder / "best" / "weights.safetensors")


def test_an_export_replaces_only_an_earlier_export(saved, tmp_path):
    model, file = hpcnas.load(saved("gap")), tmp_path / "mine.onnx"
    file.touch()
    model.export_onnx(file)
    model.export_onnx(file)
    theirs = onnx.load(file)
    theirs.producer_name = "onnx.quantize"
    onnx.save(theirs, file)
    with pytest.raises(hpcnas.InputError, match="hpcnas did not write it"):
        model.export_onnx(file)
    assert onnx.load(file) == theirs
