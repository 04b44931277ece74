"""What a run does with more time and devices than one training can use, on a simulated cluster."""

from dataclasses import replace

import numpy as np
import pytest

from hpcnas.config.resolving import resolve
from hpcnas.training.job import CandidateJob, FullJob
from hpcnas.workflow.loading import load_for_search
from tests.pretend import outcome_of
from tests.simulating import modelled


def test_time_to_spare_goes_to_folds_and_to_an_ensemble(search):
    jobs = []
    run = search(2, lambda job: jobs.append(job) or modelled(job, 1e13), time="2h", trials=100)
    folds = {
        kind: {job.recipe.folds for job in jobs if type(job) is kind} for kind in (CandidateJob, FullJob)
    }
    assert folds == {CandidateJob: {5}, FullJob: {1}}
    assert len(run.history.succeeded("final")) >= 8 and run.history.elapsed_s < 7200


def test_a_folds_weights_neither_judge_augmentation_nor_beat_the_finalists(search):
    jobs = []

    def harder_validation(job):
        jobs.append(job)
        outcome = modelled(job, 1e13)
        outcome = replace(outcome, undecided=getattr(job, "augmentations", ()))
        return replace(outcome, fitness=0.1) if isinstance(job, FullJob) else outcome

    history = search(2, harder_validation, time="2h", trials=3).history
    judge, *_ = (job for job in jobs if getattr(job, "thorough", False))
    assert history.plan.folds and judge.steps and not judge.start_from
    assert history.finished("final")[history.winner].role != "candidate"


@pytest.mark.parametrize("given", [{"folds": 1}, {"val_size": 50}, {"search_epochs": 1}])
def test_folds_are_not_planned_where_the_user_has_said_how_to_score(search, given):
    assert not search(2, lambda job: modelled(job, 1e13), time="2h", trials=3, **given).history.plan.folds


@pytest.fixture(scope="module")
def photographs(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "large.npz"
    images = np.random.default_rng(0).integers(0, 256, (60, 120, 120), np.uint8)
    np.savez(path, x_train=images, y_train=np.arange(60) % 3)
    return str(path)


@pytest.mark.parametrize(
    ("given", "on_gpus", "side"),
    [
        ({"time": "1h"}, True, 120),
        ({"time": "1h"}, False, 96),
        ({"time": "5m"}, True, 96),
        ({"time": "1h", "image_size": 64}, True, 64),
    ],
)
def test_large_images_keep_their_pixels_if_gpus_have_the_time(photographs, given, on_gpus, side):
    settings = resolve("search", {"data": photographs} | given)
    assert load_for_search(settings, on_gpus=on_gpus).shape == (side, side, 1)


@pytest.mark.parametrize("began_on_gpus", [True, False])
def test_a_continued_run_keeps_its_resolution_on_other_devices(search, photographs, tmp_path, began_on_gpus):
    given = {"data": photographs, "time": "1h", "trials": 1}
    began = search(1, outcome_of, on_gpus=began_on_gpus, **given).info.data.shape
    settings = resolve("search", given | {"out": str(tmp_path / "run")})
    assert load_for_search(settings, on_gpus=not began_on_gpus).shape == began
    assert began[0] == (120 if began_on_gpus else 96)
