"""Compiles for an absent H100 and T4. It needs the `offline` extra and HPCNAS_TEST_OFFLINE=1."""

import os
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.absent_gpu import CARDS, absent_gpu
from hpcnas.architecture import Architecture, Task, parse
from hpcnas.architecture.blocks import BLOCKS, Conv
from hpcnas.cluster.devices import GPU_SLOTS
from hpcnas.data.scaling import Scaling
from hpcnas.planning.policy import Policy
from hpcnas.spaces import Limits
from hpcnas.spaces.default import DefaultSpace, usual_flops
from hpcnas.training import gpu_memory
from hpcnas.training.batches import Feed, ordered_plans
from hpcnas.training.gpu_learner import GpuLearner
from hpcnas.training.learner import Step
from hpcnas.training.recipes import RECIPES
from tests.architecture.test_block_contract import forms

pytestmark = pytest.mark.skipif(not os.environ.get("HPCNAS_TEST_OFFLINE"), reason="takes minutes")

RECIPE = RECIPES["default"]
BACKBONES = (
    "resnet(depth=4,tune=5)",
    "resnet(depth=4,tune=2,bottleneck=true,blocks1=3,blocks2=4,blocks3=6,blocks4=3)",
    "vit(depth=12,tune=4)",
    "vit(depth=12,tune=12,rank=8)",
)


def compile_for(card, architecture, task, batch):
    """Compiles training and inference, and returns the new programs and the most memory that one takes."""
    gpu, recipe = absent_gpu(card), replace(RECIPE.overridden(architecture.learning), batch=batch)
    gpu.programs.clear()
    gpu.called.clear()
    learner = GpuLearner(architecture, task, recipe, gpu)
    plan = next(ordered_plans(np.arange(1), task.shape, batch, recipe))
    ones = np.ones(batch, np.float32)
    blank = Step(plan, ones.astype(np.int32), ones, np.float32(0), learner.noise(0, 0))
    scaling = Scaling(*[(1.0,) * task.shape[-1]] * 2).constants()
    learner.compile(Feed(np.zeros((1, *task.shape), np.uint8), gpu), scaling, blank)
    assert {program.name for program in gpu.called} >= {"_scan", "_infer"}
    return [*gpu.programs], max(program.peak_bytes for program in gpu.called)


def fit_and_compile(card, architecture, task, batch):
    """Returns the batch that is chosen among four slots, and the estimated memory over the compiler's."""
    gpu = absent_gpu(card)
    batch = gpu_memory.fitting_batch(architecture, task, batch, gpu, gpu.resident_bytes, 1 / GPU_SLOTS)
    _, peak_bytes = compile_for(card, architecture, task, batch)
    estimate = gpu_memory.training_bytes(architecture, task, batch, gpu)
    print(f"{card} batch {batch}: {peak_bytes / 1e9:.2f} GB, estimated {estimate / 1e9:.2f}, {architecture}")
    assert peak_bytes + gpu.resident_bytes < gpu.memory_bytes
    return batch, estimate / peak_bytes


@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize("word", BLOCKS)
def test_every_block_compiles_within_its_estimate(word, card):
    """Each card takes another form of the block. The batch is large, so that the maps outweigh all else."""
    block = forms(BLOCKS[word])[-[*CARDS].index(card)]
    architecture = Architecture((Conv(16, k=1, act="linear"), block))
    assert fit_and_compile(card, architecture, Task((32, 32, 3), 10), 2048)[1] >= 1


@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize("side", [32, 96, 224])
def test_the_largest_network_that_is_planned_fits_with_little_to_spare(side, card):
    task = Task((side, side, 3), 10)
    space = DefaultSpace(task, Limits(flops=Policy.most_size * usual_flops(task)))
    deep = max(space.starting_networks(), key=lambda network: len(network.layers))
    batch, excess = fit_and_compile(card, deep, task, RECIPE.batch)
    assert 1 <= excess < 3 and batch >= (RECIPE.batch if card == "h100" or side == 32 else 8)


@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize("text", BACKBONES)
def test_backbones_fit_at_their_own_resolution(text, card):
    batch, excess = fit_and_compile(card, parse(text), Task((224, 224, 3), 10), RECIPE.batch)
    assert 1 <= excess < 4 and batch >= (RECIPE.batch if card == "h100" else 8)


def test_other_learning_settings_compile_nothing():
    task = Task((16, 16, 1), 3)
    assert compile_for("h100", parse("convbn(8) lr(0.01) wd(0.1)"), task, 32)[0]
    assert not compile_for(
        "h100", parse("convbn(8) lr(0.02) wd(0.2) flip(0.5) shift(1) cutout(2)"), task, 32
    )[0]
