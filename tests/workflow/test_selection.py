"""The saved model is never clearly worse than one that was already trained."""

from dataclasses import replace

import pytest

from hpcnas.architecture import parse
from hpcnas.errors import UserError
from hpcnas.report import write_report
from hpcnas.runs.ranking import best_candidates_first
from hpcnas.runs.summary import summarise
from hpcnas.training.job import CandidateJob, FullJob, Outcome, ProbeJob
from hpcnas.training.metric_names import Precision
from tests.launching import rows
from tests.simulating import modelled, scoring_alike, trial


def saved(run):
    return (run.path / "best/weights.safetensors").read_text()


@pytest.mark.parametrize("budget", [{"trials": 12}, {"time": "1h", "epochs": 4000, "max_flops": 500_000}])
@pytest.mark.parametrize("ending", [{"fitness": 0.33}, {"status": "diverged", "fitness": None}])
def test_the_fittest_candidate_is_saved_if_the_full_trainings_end_badly(search, budget, ending):
    run = search(
        2,
        lambda job: replace(modelled(job), **ending) if isinstance(job, FullJob) else modelled(job),
        **budget,
    )
    fittest = max(run.history.succeeded("search"), key=lambda trial: trial.fitness)
    winner = rows(run.path / "summary.csv")[0]
    assert (saved(run), winner["search_trial"]) == (fittest.architecture, str(fittest.trial))
    assert winner["test_accuracy"] and "No full training scored as well" in summarise(run)
    assert "No full training scored as well" in write_report([run.path]).read_text()
    assert not (run.path / "weights").exists()


@pytest.mark.parametrize(("epochs", "role"), [(100, "finalist"), (1, "candidate")])
def test_a_narrow_lead_counts_only_if_the_candidate_trained_as_long(search, epochs, role):
    def pretend(job):
        outcome = modelled(job)
        return replace(outcome, fitness=outcome.fitness - 0.03) if isinstance(job, FullJob) else outcome

    history = search(1, pretend, trials=5, epochs=epochs).history
    assert history.finished("final")[history.winner].role == role


def test_few_candidates_weights_are_on_disk_at_once(search, tmp_path):
    def pretend(job):
        counts.append(len(list(tmp_path.glob("run/weights/*search*"))))
        return modelled(job)

    counts = []
    search(2, pretend, trials=60)
    assert max(counts) <= 3


def test_a_network_that_collapses_on_the_top_rung_ranks_below_the_others():
    best, second = trial(0, fitness=0.8), trial(1, fitness=0.7)
    for fitness, expected in ((0.1, [1, 2]), (0.69, [2, 1])):
        longer = trial(2, architecture=best.architecture, rung=1, continues=0, fitness=fitness)
        ranked = best_candidates_first([best, second, longer], Precision(1000))
        assert [found.trial for found in ranked] == expected


@pytest.mark.parametrize("failure", ["error", "hung", "out_of_memory", "crashed"])
def test_after_a_passing_failure_of_every_finalist_the_next_job_finishes(search, failure):
    with pytest.raises(UserError, match=failure):
        search(2, lambda job: Outcome(failure) if isinstance(job, FullJob) else modelled(job), trials=2)
    run = search(2, trials=2)
    assert saved(run).startswith(
        max(run.history.succeeded("search"), key=lambda trial: trial.fitness).architecture
    )


def undecided_about_flips(with_flips, without):
    def pretend(job):
        if isinstance(job, ProbeJob):
            return replace(modelled(job, 1e10), undecided=("flip(1)",))
        if isinstance(job, CandidateJob):
            return replace(modelled(job, 1e10), fitness=0.4)
        return replace(
            modelled(job, 1e10), fitness=with_flips if "flip(0.5)" in job.architecture else without
        )

    return pretend


@pytest.mark.parametrize("budget", [{"trials": 4, "epochs": 300}, {"time": "10m"}])
@pytest.mark.parametrize(
    ("with_flips", "without", "flip"), [(0.75, 0.98, 0), (0.8, 0.7, 0.5), (0.8, 0.81, 0.5)]
)
def test_undecided_augmentation_is_trained_with_and_without(search, budget, with_flips, without, flip):
    run = search(1, undecided_about_flips(with_flips, without), **budget)
    assert all("flip(0)" in trial.architecture for trial in run.history.succeeded("search"))
    assert parse(saved(run)).learning.flip == flip
    finalist, ablation = (parse(final.architecture) for final in run.history.succeeded("final"))
    assert finalist.layers == ablation.layers and (finalist.learning.flip, ablation.learning.flip) == (0.5, 0)
    assert run.history.elapsed_s < 600 or "trials" in budget


def test_a_candidate_that_trains_on_and_decides_spares_the_second_training(search):
    def pretend(job):
        outcome = modelled(job)
        return replace(outcome, **{"tolerated" if outcome.steps > 100 else "undecided": ("flip(1)",)})

    run = search(1, pretend, trials=4, epochs=300)
    assert [probe.steps // 10 for probe in run.history.succeeded("probe")] == [3, 4, 12]
    (entry,) = run.history.finalists
    assert "flip(0.5)" in entry.architecture
    assert not (run.path / "weights").exists()


def test_a_failed_probe_leaves_the_time_planned(search):
    run = search(
        2, lambda job: Outcome("error") if isinstance(job, ProbeJob) else scoring_alike(job, 9e10), time="10m"
    )
    assert run.history.plan.max_flops and 450 < run.history.elapsed_s < 600
