import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

from hpcnas import data
from hpcnas.architecture import Task, parse
from hpcnas.architecture.blocks import Resize
from hpcnas.data.scaling import scale
from hpcnas.training.backend import detect
from hpcnas.training.job import CandidateJob
from hpcnas.training.network import Network
from hpcnas.training.recipes import RECIPES
from hpcnas.training.trainer import Trainer
from hpcnas.training.variables import Variables


@pytest.mark.parametrize("size", [(5, 4), (20, 31), (12, 3)])
def test_resizing_is_bilinear_with_antialiasing(size):
    x = np.random.default_rng(0).random((2, 12, 9, 3), np.float32)
    expected = jax.image.resize(x, (2, *size, 3), "bilinear")
    np.testing.assert_allclose(Resize(*size).forward(None, x, False), expected, atol=1e-5)


def test_a_network_trained_on_the_resized_copy_scores_alike_on_the_original_images(tmp_path):
    sample, text = data.prepare("sample"), "resize(12,12) convbn(8,pool=2) shift(2)"
    trainer, weights = Trainer(sample, detect()), tmp_path / "weights"
    outcome = trainer.run(CandidateJob(text, RECIPES["default"], 30, save_to=str(weights)))
    scaling = sample.scaling().constants()
    assert trainer.resized.feed_for(parse(text), scaling).shape == (12, 12, 1)
    variables = Variables(parse(text), Task(sample.shape, 10)).nested(load_file(weights))
    logits = jax.jit(Network(parse(text), 10).apply)(variables, scale(sample.images[sample.val], scaling))
    assert 0.5 < outcome.accuracy == pytest.approx(np.mean(logits.argmax(1) == sample.labels[sample.val]))
