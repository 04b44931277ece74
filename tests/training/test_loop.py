import gc
import os
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain, islice, repeat
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import load_file
from scipy.ndimage import affine_transform

from benchmarks.throughput import with_flax
from hpcnas import data
from hpcnas.architecture import parse
from hpcnas.training import crew, loop, operations, stage
from hpcnas.training.backend import detect, for_gpu
from hpcnas.training.batches import INDEX, Feed, scaling_for, training_plans
from hpcnas.training.job import Job
from hpcnas.training.loop import Trainer
from hpcnas.training.recipes import RECIPES

RECIPE = replace(RECIPES["default"], batch=32)
NETWORK = "convbn(8,pool=2) dropout(0.1)"


@pytest.fixture(scope="module")
def trainer(stripes):
    return Trainer(data.prepare(stripes), detect())


def test_it_learns_and_repeats_itself(trainer):
    first, again, other = (trainer.run(Job(NETWORK, RECIPE, 30, seed)) for seed in (1, 1, 2))
    assert (first.status, first.fitness, first.steps) == ("ok", 1.0, 30)
    assert first.epochs == pytest.approx(30 * 32 / len(trainer.data.train))
    assert first.loss == pytest.approx(again.loss, rel=1e-4) != other.loss


def test_it_reaches_the_accuracy_of_stock_flax_on_real_images():
    sample = data.prepare("sample", data.DataOptions(image_size=(14, 14), val_size=2000))
    recipe, text = replace(RECIPE, batch=64), "convbn(16,pool=2) convbn(24)"
    stock = with_flax.contender(sample, recipe, 120, False)(parse(text), lambda wait: None)
    assert Trainer(sample, detect()).run(Job(text, recipe, 120)).accuracy == pytest.approx(stock, abs=0.02)
    assert stock > 0.8


@pytest.mark.parametrize("memory", [1 << 30, 0], ids=["resident", "streamed"])
def test_the_gpu_path_learns_with_several_jobs_at_once(trainer, memory):
    """bfloat16, its layout, and one program that takes ten steps."""
    gpu_like = Trainer(trainer.data, for_gpu(memory))
    with ThreadPoolExecutor(2) as threads:
        outcomes = list(
            threads.map(
                gpu_like.run, [Job(NETWORK, RECIPE, 30), Job(NETWORK + " warp(0.05) cutout(2)", RECIPE, 43)]
            )
        )
    assert [(each.message, each.fitness, each.steps) for each in outcomes] == [("", 1.0, 30), ("", 1.0, 43)]


def test_folds_train_on_the_rest_and_average(trainer):
    outcome = trainer.run(Job(NETWORK, replace(RECIPE, folds=3), 30))
    assert (outcome.fitness, outcome.epochs) == (1.0, pytest.approx(30 * 32 / 320))


def test_failures_are_outcomes(trainer):
    assert trainer.run(Job(NETWORK + " lr(1e30)", RECIPE, 30)).status == "diverged"
    assert trainer.run(Job(NETWORK, RECIPE, 10**9, limit_s=60)).status == "out_of_time"
    broken = trainer.run(Job("maxpool(9)", RECIPE, 30))
    assert broken.status == "error" and "larger than the 8x8 map" in broken.message


def test_a_hurried_training_ends_its_schedule_early(trainer):
    outcome = trainer.run(Job(NETWORK, RECIPE, 10**9, most_s=1.0))
    assert outcome.status == "ok" and outcome.steps < 10**6


def test_a_slow_start_and_a_stall_do_not_count_as_the_speed(trainer, monkeypatch):
    delays, passed = chain([9, 3, 0.5, 0.5, 20], repeat(0.5)), []
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: sum(passed)))
    outcome = trainer.run(Job(NETWORK, RECIPE, 12), lambda _: passed.append(next(delays)))
    assert (outcome.step_s, outcome.train_s) == (0.5, 36.5)


def test_a_stopped_training_goes_on_to_the_same_weights(trainer, tmp_path, monkeypatch):
    whole, resumed = (
        Job(NETWORK, RECIPE, 90, weights=str(tmp_path / f"{name}.safetensors")) for name in "ab"
    )
    trainer.run(whole)
    monkeypatch.setattr(loop, "CHECKPOINT_EVERY_S", 0)
    assert trainer.run(resumed, lambda progress: 1 / (progress < 0.2)).status == "error"
    monkeypatch.undo()
    reported = []
    assert trainer.run(resumed, reported.append).steps == 90
    assert min(reported) > 0.15
    for name, weight in load_file(whole.weights).items():
        np.testing.assert_allclose(load_file(resumed.weights)[name], weight, atol=1e-5)

    tested = trainer.run(replace(resumed, steps=0))
    assert (tested.accuracy, tested.confusion) == (1.0, [[0, 0, 40], [1, 1, 40], [2, 2, 40]])


def test_a_candidate_goes_on_from_the_weights_that_it_kept(trainer, tmp_path):
    kept, one_step = str(tmp_path / "kept.safetensors"), Job(NETWORK + " lr(1e-9)", RECIPE, 1)
    first = trainer.run(Job(NETWORK, RECIPE, 40, keep=kept))
    continued = trainer.run(replace(one_step, start=kept, steps_before=first.steps))
    assert continued.steps == 41 and continued.accuracy > 0.95 > trainer.run(one_step).accuracy


def test_helpers_on_lent_cores_reach_the_same_weights(trainer, tmp_path):
    """Without batch norm or dropout, slicing a batch changes nothing, even into uneven slices."""
    alone, helped = (
        Job(
            "conv(4) maxpool(2) dense(8) shift(1) warp(0.1) cutout(2)",
            RECIPE,
            20,
            weights=str(tmp_path / f"{name}.safetensors"),
        )
        for name in "ab"
    )
    cores = tuple(os.sched_getaffinity(0))
    assert trainer.run(replace(helped, lent=(cores, cores))).loss == pytest.approx(
        trainer.run(alone).loss, rel=1e-3
    )
    for name, weight in load_file(alone.weights).items():
        np.testing.assert_allclose(load_file(helped.weights)[name], weight, atol=2e-3)


def test_a_lost_helper_is_a_crash_and_leaves_no_process(trainer, monkeypatch):
    started, spawn = [], crew.spawn
    monkeypatch.setattr(
        crew, "spawn", lambda *given, **more: started.append(spawn(*given, **more)) or started[-1]
    )
    job = Job(NETWORK, RECIPE, 1000, lent=(tuple(os.sched_getaffinity(0)),) * 2)
    assert trainer.run(job, lambda _: started[0][0].kill()).status == "crashed"
    assert [process.poll() for process, _ in started] == [-9, -9]


def test_always_answering_the_largest_class_is_not_fit():
    images, labels = np.zeros((400, 8, 8), np.uint8), (np.arange(400) % 10 == 0).astype(int)
    outcome = Trainer(data.from_arrays(images, labels), detect()).run(Job("gap", RECIPE, 5))
    assert outcome.fitness == pytest.approx(0.5)


def test_every_epoch_has_each_image_once_and_can_be_entered_anywhere():
    recipe, indices = replace(RECIPE, batch=8, flip=0.5, shift=2, warp=0.1, cutout=3), np.arange(100, 120)
    plans = list(islice(training_plans(indices, (8, 8, 1), recipe, 3, 0), 10))
    assert (np.sort(np.hstack(plans)[INDEX].reshape(4, 20)) == indices).all()
    np.testing.assert_array_equal(
        list(islice(training_plans(indices, (8, 8, 1), recipe, 3, 6), 4)), plans[6:]
    )


def test_a_batch_is_mirrored_shifted_and_scaled():
    images = np.arange(24, dtype=np.uint8).reshape(2, 3, 4, 1)
    plan = np.array([[1, 0], [1, 0], [0, 1], [0, -1], *[[0, 0]] * 3], np.int32)
    batch = Feed(images, replace(detect(), layout="NHWC", dtype="float32")).batch(plan, scaling_for([2], [2]))
    shifted = [[4, 4, 5, 6], [8, 8, 9, 10], [8, 8, 9, 10]]
    np.testing.assert_allclose(batch[..., 0] * 2 + 2, [images[1, :, ::-1, 0], shifted])


def test_a_warp_is_affine_about_the_centre_and_a_cutout_blanks_a_square():
    images = np.random.default_rng(0).integers(1, 256, (1, 9, 12, 3), np.uint8)
    feed, scaling = Feed(images, replace(detect(), layout="NHWC", dtype="float32")), scaling_for([0], [1])
    plan = np.array([0, 0, 0, 0, -1, 4, 3, 1000, -2000, 1500, -500], np.int32)[:, None]
    matrix, centre = np.array([[1.1, -0.2, 0], [0.15, 0.95, 0], [0, 0, 1]]), np.array([4, 5.5, 0])
    expected = affine_transform(
        np.float32(images[0]), matrix, centre - matrix @ centre, order=1, mode="nearest"
    )
    expected[:2, 4:7] = 0
    np.testing.assert_allclose(feed.batch(plan, scaling)[0], expected, atol=0.01)


def test_old_programs_are_let_go():
    def shared(width):
        return stage.shared_stage(operations.Flatten(), (2, 2, 2, width), False, detect())

    oldest = weakref.ref(shared(1000))
    for width in range(stage.KEPT_PROGRAMS):
        shared(width + 1)
    gc.collect()
    assert oldest() is None


def test_a_candidate_is_scored_on_a_bounded_sample_and_scoring_shows_life(trainer, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "MOST_VAL", 16)
    candidate, full = [], []
    trainer.run(Job(NETWORK, RECIPE, 1), candidate.append)
    trainer.run(Job(NETWORK, RECIPE, 1, weights=str(tmp_path / "a.safetensors")), full.append)
    assert (len(trainer.data.val), len(candidate), len(full)) == (48, 1 + 1, 1 + 2)  # a step, then batches
