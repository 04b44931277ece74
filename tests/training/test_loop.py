from dataclasses import replace
from itertools import chain, repeat
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import load_file

from hpcnas import data
from hpcnas.training import loop, scoring
from hpcnas.training.backend import detect
from hpcnas.training.job import CandidateJob, FullJob, ScoringJob
from hpcnas.training.recipes import RECIPES
from hpcnas.training.trainer import Trainer

RECIPE = replace(RECIPES["default"], batch=32)
NETWORK = "convbn(8,pool=2) dropout(0.1)"


@pytest.fixture(scope="module")
def trainer(stripes):
    return Trainer(data.prepare(stripes), detect())


def test_it_learns_and_repeats_itself(trainer):
    first, again, other = (trainer.run(CandidateJob(NETWORK, RECIPE, 30, seed=seed)) for seed in (1, 1, 2))
    assert (first.status, first.fitness, first.steps) == ("ok", 1.0, 30)
    assert first.epochs == pytest.approx(30 * 32 / len(trainer.data.train))
    assert first.loss == pytest.approx(again.loss, rel=1e-4) != other.loss


def test_folds_train_on_the_rest_and_average(trainer):
    outcome = trainer.run(CandidateJob(NETWORK, replace(RECIPE, folds=3), 30))
    assert (outcome.fitness, outcome.epochs) == (1.0, pytest.approx(30 * 32 / 320))


def test_failures_are_outcomes(trainer):
    assert trainer.run(CandidateJob(NETWORK + " lr(1e30)", RECIPE, 30)).status == "diverged"
    assert trainer.run(CandidateJob(NETWORK, RECIPE, 10**9, deadline_s=60)).status == "out_of_time"
    broken = trainer.run(CandidateJob("maxpool(9)", RECIPE, 30))
    assert broken.status == "error" and "larger than the 8x8 map" in broken.message


def test_a_hurried_training_ends_its_schedule_early(trainer):
    outcome = trainer.run(CandidateJob(NETWORK, RECIPE, 10**9, max_train_s=1.0))
    assert outcome.status == "ok" and outcome.steps < 10**6


def test_a_slow_start_and_a_stall_do_not_count_as_the_speed(trainer, monkeypatch):
    delays, passed = chain([9, 3, 0.5, 0.5, 20], repeat(0.5)), []
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: sum(passed)))
    outcome = trainer.run(CandidateJob(NETWORK, RECIPE, 12), lambda _: passed.append(next(delays)))
    assert (outcome.step_s, outcome.train_s) == (0.5, 36.5)


def test_a_stopped_training_goes_on_to_the_same_weights(trainer, tmp_path, monkeypatch):
    whole, resumed = (
        FullJob(NETWORK, RECIPE, 90, save_to=str(tmp_path / f"{name}.safetensors")) for name in "ab"
    )
    trainer.run(whole)
    monkeypatch.setattr(loop, "CHECKPOINT_EVERY_S", 0)
    assert trainer.run(resumed, lambda progress: 1 / (progress < 0.2)).status == "error"
    monkeypatch.undo()
    reported = []
    assert trainer.run(resumed, reported.append).steps == 90
    assert min(reported) > 0.15
    for name, weight in load_file(whole.save_to).items():
        np.testing.assert_allclose(load_file(resumed.save_to)[name], weight, atol=1e-5)

    tested = trainer.run(ScoringJob(NETWORK, RECIPE, resumed.save_to))
    assert (tested.accuracy, tested.confusion) == (1.0, ((0, 0, 40), (1, 1, 40), (2, 2, 40)))


def test_a_long_training_keeps_the_average_of_its_weights_if_that_leads(trainer, tmp_path, monkeypatch):
    steps = RECIPE.steps(20, len(trainer.data.train))
    last, whole, resumed = (FullJob(NETWORK, RECIPE, steps, save_to=str(tmp_path / name)) for name in "abc")
    assert not trainer.run(last).averaged, "both get every image right"
    monkeypatch.setattr(scoring, "_AVERAGES_LEAD", -1)
    assert not trainer.run(FullJob(NETWORK, RECIPE, steps // 2)).averaged
    assert (
        trainer.run(whole).averaged and trainer.run(ScoringJob(NETWORK, RECIPE, whole.save_to)).fitness == 1
    )
    assert not np.allclose(*(load_file(job.save_to)["0.kernel"] for job in (last, whole)), atol=1e-3)

    monkeypatch.setattr(loop, "CHECKPOINT_EVERY_S", 0)
    assert trainer.run(resumed, lambda progress: 1 / (progress < 0.9)).status == "error"
    assert trainer.run(resumed).averaged
    np.testing.assert_allclose(*(load_file(job.save_to)["0.kernel"] for job in (resumed, whole)), atol=1e-4)


def test_a_candidate_goes_on_from_the_weights_that_it_kept(trainer, tmp_path):
    kept, one_step = str(tmp_path / "kept.safetensors"), CandidateJob(NETWORK + " lr(1e-9)", RECIPE, 1)
    first = trainer.run(CandidateJob(NETWORK, RECIPE, 40, save_to=kept))
    continued = trainer.run(replace(one_step, start_from=kept, steps_before=first.steps))
    assert continued.steps == 41 and continued.accuracy > 0.95 > trainer.run(one_step).accuracy


def test_always_answering_the_largest_class_is_not_fit():
    images, labels = np.zeros((400, 8, 8), np.uint8), (np.arange(400) % 10 == 0).astype(int)
    outcome = Trainer(data.from_arrays(images, labels), detect()).run(
        CandidateJob("gap", replace(RECIPE, metric="balanced-accuracy"), 5)
    )
    assert outcome.fitness == pytest.approx(0.5)


def test_a_candidate_is_scored_on_a_bounded_sample_and_scoring_shows_life(trainer, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "MOST_VAL", 16)
    candidate, full = [], []
    trainer.run(CandidateJob(NETWORK, RECIPE, 1), candidate.append)
    trainer.run(FullJob(NETWORK, RECIPE, 1, save_to=str(tmp_path / "a.safetensors")), full.append)
    assert (len(trainer.data.val), len(candidate), len(full)) == (48, 1 + 1, 1 + 2)  # a step, then batches


def test_a_bounded_sample_has_every_class_although_the_labels_alternate(monkeypatch):
    monkeypatch.setattr(loop, "MOST_VAL", 100)
    images, labels = np.random.default_rng(0).integers(0, 256, (400, 8, 8), np.uint8), np.arange(400) % 2
    dataset = data.from_arrays(images[:200], (np.arange(200) % 10 == 0) * 1, val=(images[200:], labels[200:]))
    assert Trainer(dataset, detect()).run(CandidateJob("gap lr(0.1)", RECIPE, 40)).accuracy == 0.5


@pytest.mark.parametrize(("metric", "rare_answers"), [("accuracy", 0), ("balanced-accuracy", 1)])
def test_the_loss_is_weighted_unless_the_metric_is_accuracy(metric, rare_answers, tmp_path):
    """Bright images are a third of the rare class, and are all that it has."""
    random, number = np.random.default_rng(0), np.arange(1200)
    images = (
        random.integers(0, 100, (1200, 8, 8), np.uint8) + np.uint8(100) * (number % 4 == 0)[:, None, None]
    )
    trainer = Trainer(data.from_arrays(images, (number % 16 == 0) * 1), detect())
    job = FullJob("gap lr(0.1)", replace(RECIPE, metric=metric), 150, save_to=str(tmp_path / "weights"))
    trainer.run(job)
    cells = trainer.run(ScoringJob(job.architecture, job.recipe, job.save_to)).confusion
    assert {answer for label, answer, _ in cells if label == 1} == {rare_answers}


def test_a_leaking_test_split_is_also_scored_without_the_leaks(tmp_path):
    noise, labels = np.random.default_rng(0).integers(0, 256, (400, 12, 12), np.uint8), np.arange(400) % 2
    rows = np.r_[:50, 200:400]
    dataset = data.from_arrays(
        noise[:50], labels[:50], val=(noise[50:60], labels[50:60]), test=(noise[rows], labels[rows])
    )
    job = FullJob("dense(64)", RECIPE, 100, save_to=str(tmp_path / "weights"))
    (trainer := Trainer(dataset, detect())).run(job)
    tested = trainer.run(ScoringJob(job.architecture, RECIPE, job.save_to))
    assert tested.leaked == 50 and tested.accuracy_without_leaks == pytest.approx(0.5, abs=0.1)
    assert 250 * tested.accuracy == pytest.approx(50 + 200 * tested.accuracy_without_leaks)


@pytest.mark.parametrize(
    "damage", [lambda content: content[:1000], lambda content: b"", lambda content: content[::-1]]
)
def test_a_damaged_checkpoint_starts_the_training_over(trainer, tmp_path, monkeypatch, damage):
    job = FullJob(NETWORK, RECIPE, 30, save_to=str(tmp_path / "a.safetensors"))
    monkeypatch.setattr(loop, "CHECKPOINT_EVERY_S", 0)
    trainer.run(job, lambda progress: 1 / (progress < 0.2))
    (tmp_path / "a.checkpoint").write_bytes(damage((tmp_path / "a.checkpoint").read_bytes()))
    outcome = trainer.run(job)
    assert (outcome.status, outcome.steps, outcome.fitness) == ("ok", 30, 1)


@pytest.mark.parametrize("cause", ["estimate", "failure"])
def test_short_memory_gives_a_smaller_batch_and_the_same_epochs(trainer, cause):
    job = CandidateJob(NETWORK, RECIPE, 15)
    short = (
        replace(job, batch_halvings=2)
        if cause == "failure"
        else replace(job, memory_share=2e5 / trainer.memory_bytes)
    )
    whole, fitted = trainer.run(job), trainer.run(short)
    assert whole.batch == 32 > fitted.batch >= 2 and fitted.fitness > 0.9
    assert (fitted.steps, fitted.epochs) == (whole.steps, whole.epochs)


def test_with_test_time_flips_an_image_and_its_mirror_image_score_alike(tmp_path):
    images, labels = np.random.default_rng(0).integers(0, 256, (200, 6, 6), np.uint8), np.arange(200) % 2
    weights, confusions = str(tmp_path / "weights"), []
    for test in (images[100:], images[100:, :, ::-1]):
        trainer = Trainer(data.from_arrays(images[:100], labels[:100], test=(test, labels[100:])), detect())
        trainer.run(CandidateJob("dense(8)", RECIPES["default"], 3, save_to=weights))
        jobs = (ScoringJob(text, RECIPES["default"], weights) for text in ("dense(8)", "dense(8) tta(2)"))
        confusions.append([trainer.run(job).confusion for job in jobs])
    assert confusions[0][0] != confusions[1][0] and confusions[0][1] == confusions[1][1] != ()
