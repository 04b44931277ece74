"""Data-parallel training with JAX's sharding. CPU devices stand in for the GPUs."""

import os
import subprocess
import sys
from dataclasses import replace

import jax
import numpy as np
from safetensors.numpy import load_file

from hpcnas import data
from hpcnas.training.backend import for_gpu
from hpcnas.training.job import FullJob, ScoringJob
from hpcnas.training.recipes import RECIPES
from hpcnas.training.trainer import Trainer
from tests.launching import ROOT

NETWORK = "convbn(4,pool=2) dropout(0.1) shift(1) mixup(0.2)"


def compare(source, folder):
    recipe, alone = replace(RECIPES["default"], batch=32), for_gpu(1 << 30, "float32")
    together, weights = alone.across(jax.devices()), []
    halves = jax.jit(together.split)(np.zeros((32, 3))).addressable_shards
    assert [shard.data.shape for shard in halves] == [(16, 3)] * 2
    for backend in (alone, together):
        trainer, file = Trainer(data.prepare(source), backend), f"{folder}/{len(weights)}.safetensors"
        outcome = trainer.run(FullJob(NETWORK, recipe, 21, save_to=file))
        assert outcome.status == "ok", outcome.message
        weights.append(load_file(file))
    assert trainer.run(ScoringJob(NETWORK, recipe, file)).accuracy > 0.9
    for name, expected in weights[0].items():
        np.testing.assert_allclose(weights[1][name], expected, atol=2e-4, err_msg=name)


def test_two_devices_reach_the_weights_and_statistics_of_one(stripes, tmp_path):
    """It needs a process of its own, since JAX fixes its devices when it starts."""
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2", "PYTHONPATH": str(ROOT)}
    subprocess.run([sys.executable, __file__, stripes, tmp_path], env=environment, check=True)


if __name__ == "__main__":
    compare(*sys.argv[1:])
