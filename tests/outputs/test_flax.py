"""A saved model as a Flax module in the user's own code."""

import re

import jax
import numpy as np
import onnxruntime
import optax
import pytest
from scipy.special import softmax

import hpcnas
from hpcnas import data
from tests.launching import ROOT

NETWORK, SHAPE = "convbn(4,pool=2) res dropout(0.1) conv(3,k=1,act=tanh) dense(6,dropout=0.2)", (6, 8, 2)
NOISE = np.random.default_rng(0).random((9, *SHAPE))
IMAGES = np.uint8(255 * NOISE)


def deep(saved, dtype, low, width):
    """Returns a model of deep pixels, and images for it."""
    training = low + width * np.random.default_rng(1).random((60, *SHAPE))
    dataset = data.from_arrays(training.astype(dtype), np.arange(60) % 3)
    images = (low + width * NOISE).astype(dataset.preprocessing.dtype)
    assert images.dtype != np.uint8
    images[1, 2, 3] = low + 9 * width  # a hot pixel
    if images.dtype.kind == "f":
        images[0, 0, :3, 0] = np.nan, np.inf, -3e38  # each stands for no data
    return saved(NETWORK, dataset=dataset), images


@pytest.mark.parametrize("depth", [None, ("uint16", 900, 4000), ("float32", -1, 3), ("float64", 1e9, 1)])
def test_its_logits_agree_with_predict_and_with_onnx(saved, depth):
    folder, images = deep(saved, *depth) if depth else (saved(NETWORK, SHAPE), IMAGES)
    model = hpcnas.load(folder)
    module, variables = model.flax()
    logits = module.apply(variables, images, training=False)
    model.export_onnx("model.onnx")
    (exported,) = onnxruntime.InferenceSession("model.onnx").run(["logits"], {"images": images})
    assert logits.std(0).max() > 0.01  # the images matter, so agreement means something
    np.testing.assert_allclose(logits, exported, atol=1e-4)
    np.testing.assert_allclose(softmax(logits, axis=1), model.probabilities(images), atol=1e-5)


def test_every_parameter_gets_a_gradient_and_the_statistics_move(saved):
    module, variables = hpcnas.load(saved(NETWORK, SHAPE)).flax()

    def loss(params):
        logits, changed = module.apply(
            variables | {"params": params},
            IMAGES,
            training=True,
            rngs=jax.random.key(0),
            mutable="batch_stats",
        )
        return optax.softmax_cross_entropy_with_integer_labels(logits, np.arange(9) % 3).mean(), changed

    gradients, changed = jax.jit(jax.grad(loss, has_aux=True))(variables["params"])
    assert all(np.abs(gradient).max() > 1e-4 for gradient in jax.tree.leaves(gradients))
    moved = jax.tree.map(
        lambda new, old: (new != old).all(), changed["batch_stats"], variables["batch_stats"]
    )
    assert len(jax.tree.leaves(moved)) == 6 and jax.tree.all(moved)
    fresh = jax.eval_shape(module.init, jax.random.key(0), IMAGES)
    assert jax.tree.map(np.shape, fresh) == jax.tree.map(np.shape, variables)


def test_the_embedding_is_what_enters_the_output_layer(saved):
    model = hpcnas.load(saved("convbn(4,pool=2)", SHAPE))
    (module, variables), features = model.flax(), model.embed(IMAGES)
    assert features.shape == (9, 3 * 4 * 4) and model.embed(IMAGES[:0]).shape == (0, 48)
    logits = features @ model.weights["output.kernel"] + model.weights["output.bias"]
    np.testing.assert_allclose(softmax(logits, axis=1), model.probabilities(IMAGES), atol=1e-5)
    np.testing.assert_allclose(module.apply(variables, IMAGES, method="embed"), features, atol=1e-4)
    with pytest.raises(ValueError, match=r"\[batch, height, width, 2\]"):
        module.apply(variables, IMAGES[0])


def test_the_manuals_training_step_lowers_the_loss(saved):
    saved("bn dropout(0.1) gap", SHAPE)
    (code,) = re.findall(
        r"## Build on it in Flax.*?```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S
    )
    names = {"images": IMAGES, "labels": np.arange(9) % 3}
    exec(code, names)
    before, after = (
        names["loss"](params, names["stats"], names["key"])[0]
        for params in (names["variables"]["params"], names["params"])
    )
    assert after < before


def test_test_time_flips_are_part_of_every_form_of_the_model(saved):
    plain = hpcnas.load(saved(NETWORK, SHAPE))
    module, variables = plain.flax()
    expected = (module.apply(variables, IMAGES) + module.apply(variables, IMAGES[:, :, ::-1])) / 2
    folder = saved(NETWORK + " tta(2)", SHAPE)
    model = hpcnas.load(folder)
    module, variables = model.flax()
    np.testing.assert_allclose(module.apply(variables, IMAGES), expected, atol=1e-4)
    np.testing.assert_allclose(model.probabilities(IMAGES), jax.nn.softmax(expected), atol=1e-3)
    model.export_onnx(folder / "model.onnx")
    (logits,) = onnxruntime.InferenceSession(folder / "model.onnx").run(["logits"], {"images": IMAGES})
    np.testing.assert_allclose(logits, expected, atol=1e-3)
