from dataclasses import replace
from itertools import chain, repeat
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import load_file

from hpcnas import data
from hpcnas.training import loop
from hpcnas.training.backend import detect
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


def test_always_answering_the_largest_class_is_not_fit():
    images, labels = np.zeros((400, 8, 8), np.uint8), (np.arange(400) % 10 == 0).astype(int)
    outcome = Trainer(data.from_arrays(images, labels), detect()).run(Job("gap", RECIPE, 5))
    assert outcome.fitness == pytest.approx(0.5)


def test_a_candidate_is_scored_on_a_bounded_sample_and_scoring_shows_life(trainer, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "MOST_VAL", 16)
    candidate, full = [], []
    trainer.run(Job(NETWORK, RECIPE, 1), candidate.append)
    trainer.run(Job(NETWORK, RECIPE, 1, weights=str(tmp_path / "a.safetensors")), full.append)
    assert (len(trainer.data.val), len(candidate), len(full)) == (48, 1 + 1, 1 + 2)  # a step, then batches
