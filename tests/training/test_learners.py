import gc
import os
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

from benchmarks.throughput import with_flax
from hpcnas import data
from hpcnas.architecture import parse
from hpcnas.training import operations
from hpcnas.training.backend import detect, for_gpu
from hpcnas.training.cpu import data_parallel, programs
from hpcnas.training.cpu.kernels import Kernel
from hpcnas.training.job import CandidateJob
from hpcnas.training.recipes import RECIPES
from hpcnas.training.trainer import Trainer
from tests.architecture.registry import registered  # noqa: F401

RECIPE = replace(RECIPES["default"], batch=32)
NETWORK = "convbn(8,pool=2) dropout(0.1)"


@pytest.fixture(scope="module")
def trainer(stripes):
    return Trainer(data.prepare(stripes), detect())


def test_it_reaches_the_accuracy_of_stock_flax_on_real_images():
    sample = data.prepare("sample", data.DataOptions(image_size=(14, 14), val_size=2000))
    recipe, text = replace(RECIPE, batch=64), "convbn(16,pool=2) convbn(24)"
    stock = with_flax.contender(sample, recipe, 120, False)(parse(text), lambda wait: None)
    assert Trainer(sample, detect()).run(CandidateJob(text, recipe, 120)).accuracy == pytest.approx(
        stock, abs=0.02
    )
    assert stock > 0.8


@pytest.mark.parametrize("memory", [1 << 30, 0], ids=["resident", "streamed"])
def test_the_gpu_path_learns_with_several_jobs_at_once(trainer, memory):
    """bfloat16, its layout, and one program that takes ten steps."""
    gpu_like = Trainer(trainer.data, for_gpu(memory))
    with ThreadPoolExecutor(2) as threads:
        outcomes = list(
            threads.map(
                gpu_like.run,
                [
                    CandidateJob(NETWORK, RECIPE, 30),
                    CandidateJob(NETWORK + " warp(0.05) cutout(2)", RECIPE, 43),
                ],
            )
        )
    assert [(each.message, each.fitness, each.steps) for each in outcomes] == [("", 1.0, 30), ("", 1.0, 43)]


@pytest.mark.parametrize("optimiser", ["muon", "adam", "rmsprop"])
def test_the_gpu_learner_reaches_the_weights_and_statistics_of_the_cpu_learner(trainer, tmp_path, optimiser):
    """Its last call takes one step and nine of padding, which must move nothing and count in no statistic."""
    text, recipe = (
        "convbn(4,pool=2) dense(8,act=tanh) lr(3e-3) shift(1)",
        replace(RECIPE, optimiser=optimiser),
    )
    cpu, gpu = (CandidateJob(text, recipe, 11, save_to=str(tmp_path / name)) for name in "ab")
    trainer.run(cpu), Trainer(trainer.data, for_gpu(1 << 30, "float32")).run(gpu)
    expected, found = load_file(cpu.save_to), load_file(gpu.save_to)
    assert found.keys() == expected.keys() >= {"0.mean", "0.var"}
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], atol=2e-4, err_msg=name)


def test_a_short_last_call_alone_does_not_make_the_statistics(trainer, tmp_path):
    """Eleven steps see each image about six times, so the scaled pixels' mean is nearly 0."""
    job = CandidateJob("bn gap", replace(RECIPE, batch=240), 11, save_to=str(tmp_path / "weights"))
    Trainer(trainer.data, for_gpu(1 << 30, "float32")).run(job)
    assert load_file(job.save_to)["0.mean"] == pytest.approx(0, abs=5e-4)


def test_helpers_on_lent_cores_reach_the_same_weights(trainer, tmp_path):
    """Without batch norm or dropout, slicing a batch changes nothing, even into uneven slices."""
    alone, helped = (
        CandidateJob(
            "conv(4) maxpool(2) dense(8) shift(1) warp(0.1) cutout(2)",
            RECIPE,
            20,
            save_to=str(tmp_path / f"{name}.safetensors"),
        )
        for name in "ab"
    )
    cores = tuple(os.sched_getaffinity(0))
    assert trainer.run(replace(helped, lent=(cores, cores))).loss == pytest.approx(
        trainer.run(alone).loss, rel=1e-3
    )
    for name, weight in load_file(alone.save_to).items():
        np.testing.assert_allclose(load_file(helped.save_to)[name], weight, atol=2e-3)


@pytest.mark.usefixtures("registered")
@pytest.mark.parametrize("where", ["cpu", "lent cores", "gpu"])
def test_a_block_without_tuned_kernels_trains_and_keeps_its_own_statistics(trainer, tmp_path, where):
    lent = (tuple(os.sched_getaffinity(0)),) * (where == "lent cores")
    job = CandidateJob(
        "conv(4) stock_depthwise(0.1)", RECIPE, 45, lent=lent, save_to=str(tmp_path / "weights")
    )
    outcome = (Trainer(trainer.data, for_gpu(1 << 30)) if where == "gpu" else trainer).run(job)
    assert outcome.message == "" and outcome.fitness > 0.95
    assert load_file(job.save_to)["1.norm.var"] != pytest.approx(1, abs=0.01)


def test_a_lost_helper_is_a_crash_and_leaves_no_process(trainer, monkeypatch):
    started, spawn = [], data_parallel.spawn
    monkeypatch.setattr(
        data_parallel, "spawn", lambda *given, **more: started.append(spawn(*given, **more)) or started[-1]
    )
    job = CandidateJob(NETWORK, RECIPE, 1000, lent=(tuple(os.sched_getaffinity(0)),) * 2)
    assert trainer.run(job, lambda _: started[0][0].kill()).status == "crashed"
    assert [process.poll() for process, _ in started] == [-9, -9]


def test_nothing_but_a_bounded_cache_holds_old_programs():
    assert programs.shared_program.cache_info().maxsize == programs.KEPT_PROGRAMS
    x = jax.ShapeDtypeStruct((2, 2, 2, 1000), np.float32)
    program = weakref.ref(programs.shared_program(Kernel(operations.flatten), (x,), (), (), detect()))
    programs.shared_program.cache_clear()
    gc.collect()
    assert program() is None
