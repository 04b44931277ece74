"""What the planner makes of budgets, data and the user's choices."""

from dataclasses import replace

import pytest

from hpcnas.architecture import parse
from hpcnas.cli.arguments import read_arguments
from hpcnas.config.settings import validate
from hpcnas.errors import InputError
from hpcnas.runs.summary import summarise
from tests.simulating import modelled


def networks(run):
    return [parse(each.architecture) for each in run.history.finished("search").values()]


def tolerating(*harmless):
    return lambda job: replace(
        modelled(job), tolerated=[each for each in harmless if each in getattr(job, "augmentations", ())]
    )


def test_a_vertical_flip_is_judged_again_by_a_network_that_has_trained_on(search):
    def sure_after_training_on(job):
        tried = getattr(job, "augmentations", ())
        is_sure = getattr(job, "thorough", False) and job.steps
        return replace(modelled(job), **{"tolerated" if is_sure else "undecided": tried})

    (finalist, *_) = search(1, sure_after_training_on, trials=1, epochs=500).history.finalists
    assert "vflip(0.5)" in finalist.architecture


def test_a_larger_budget_buys_larger_networks_and_more_search(search, tmp_path):
    runs = [
        search(
            2, lambda job: modelled(job, 1e7), batch=8, strategy="random", time=time, out=str(tmp_path / time)
        )
        for time in ("20m", "40h")
    ]
    small, large = (run.history.plan for run in runs)
    assert large.max_flops > 3 * small.max_flops
    assert large.search_until_s / 60 > small.search_until_s
    assert ["mostly to the final training" in summarise(run) for run in runs] == [True, False]


def test_a_cold_start_does_not_shrink_the_networks(search, tmp_path):
    def cold(job):
        warm = modelled(job, 1e7)
        return replace(warm, train_s=warm.train_s + 10, step_s=warm.train_s / max(warm.steps, 1))

    limits = [
        search(2, pretend, batch=8, time="1h", out=str(tmp_path / name)).history.plan.max_flops
        for name, pretend in {"warm": lambda job: modelled(job, 1e7), "cold": cold}.items()
    ]
    assert limits[0] == limits[1]


def test_tolerated_augmentation_is_used_and_any_other_has_to_earn_its_place(search, tmp_path):
    used = networks(search(2, tolerating("flip(1)", "shift(1)"), trials=30, epochs=50))
    assert {(each.learning.flip, each.learning.shift) for each in used} == {(0.5, 1)}
    tried = networks(
        search(2, tolerating(), trials=60, epochs=80, strategy="random", out=str(tmp_path / "other"))
    )
    assert {each.learning.flip for each in tried} == {0, 0.5}
    first = networks(search(1, tolerating(), trials=1, out=str(tmp_path / "first")))[0]
    assert (first.learning.flip, first.learning.shift) == (0, 0)


@pytest.mark.parametrize("strategy", ["guided", "evolution", "q-linear"])
def test_the_users_choices_hold_for_every_candidate(search, tmp_path, strategy):
    earlier = search(2, tolerating("flip(1)"), trials=30, out=str(tmp_path / "earlier"))
    choices = {"filters": [12, 20], "k": 5, "flip": [0], "lr": "3e-3, 3e-2", "dropout": [0]}
    given = {"choices": choices, "strategy": strategy, "warm_start": [str(earlier.path)]}
    found = networks(search(2, tolerating("flip(1)"), trials=30, **given))
    settings = {
        (name, value)
        for each in found
        for part in (*each.layers, each.learning)
        for name, value in vars(part).items()
    }
    allowed = {"filters": {12, 20}, "k": {5}, "flip": {0}, "lr": {3e-3, 3e-2}, "dropout": {0}, "p": set()}
    assert len(found) == 30 and all(value in allowed[name] for name, value in settings if name in allowed)


def test_a_flag_overrides_one_choice_of_the_config_file(tmp_path):
    (tmp_path / "a.toml").write_text("[choices]\nflip = [0.5]\nlr = 0.01\n")
    _, given = read_arguments(["--config", str(tmp_path / "a.toml"), "--choose", "flip=0,0.5"])
    assert validate(given).choices == {"flip": [0, 0.5], "lr": [0.01]}


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"choices": {"colour": [1]}}, "not of colour"),
        ({"choices": {"flip": [2]}}, "flip must be a number from 0 to 1"),
        ({"choices": {"filters": [1.5]}}, "whole number"),
        ({"choices": {"shift": []}}, "from 1 to"),
        ({"choices": {"k": [3]}, "preset": "metabuilder"}, "default space"),
    ],
)
def test_bad_choices_are_refused(search, given, cause):
    with pytest.raises(InputError, match=cause):
        search(trials=1, **given)


def test_a_generous_limit_on_trials_does_not_shrink_the_networks_to_nothing(search, tmp_path):
    free, limited = (
        search(
            2, lambda job: modelled(job, 1e8), time="20m", trials=trials, out=str(tmp_path / str(trials))
        ).history.plan
        for trials in (None, 100_000)
    )
    assert limited.max_flops > free.max_flops / 2


def test_networks_are_sized_so_that_given_epochs_fit(search):
    assert search(2, time="20m", search_epochs=200).history.first_rung()
