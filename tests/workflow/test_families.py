"""A search against the clock first compares families of network, on a simulated cluster."""

import re
from dataclasses import replace

import numpy as np
import pytest

from hpcnas.architecture import parse
from hpcnas.errors import Stopped
from hpcnas.runs.run import Run
from hpcnas.runs.summary import summarise
from hpcnas.spaces.default import DefaultSpace
from hpcnas.strategies.random_search import RandomSearch
from hpcnas.training.job import CandidateJob, Outcome, ProbeJob
from tests.launching import rows
from tests.simulating import modelled

BRIEF = {"time": "7m"}


def folding_scores(first_rung, later, stops=None):
    """Networks that fold the height score these, and all others 0.4 and then 0.8."""

    def pretend(job):
        outcome = modelled(job, 3e9)
        if isinstance(job, ProbeJob) or not outcome.fitness:
            return outcome
        if stops and isinstance(job, CandidateJob) and job.start_from:
            raise stops.pop()
        is_first = isinstance(job, CandidateJob) and not job.start_from
        folding, other = (first_rung, 0.4) if is_first else (later, 0.8)
        return replace(outcome, fitness=folding if "fold(height)" in job.architecture else other)

    return pretend


def family_of_finalist(run):
    return "fold" if "fold" in run.history.finalists[0].architecture else "convbn"


@pytest.mark.parametrize("workers", [1, 2, 8])
@pytest.mark.parametrize(
    ("first_rung", "later", "winner"), [(0.5, 0.98, "fold"), (0.7, 0.82, "convbn"), (0.3, 0.3, "convbn")]
)
def test_a_family_wins_only_with_a_wide_lead_that_lasts(search, workers, first_rung, later, winner):
    run = search(workers, folding_scores(first_rung, later), **BRIEF)
    tried = [parse(trial.architecture).layers[0] for trial in run.history.first_rung()]
    assert "fold(height)" in map(str, tried) and len(tried) >= run.history.plan.families >= 3
    assert family_of_finalist(run) == winner and run.history.elapsed_s < 420


@pytest.mark.parametrize(("score", "winner"), [(0.43, "convbn"), (0.9, "fold")])
def test_so_it_is_after_a_count_of_brief_trials(search, score, winner):
    assert family_of_finalist(search(1, folding_scores(score, 0.8), trials=4)) == winner


def test_the_first_network_reaches_every_rung_that_its_rival_does_even_after_a_stop(search):
    pretend = folding_scores(0.5, 0.98, [Stopped("pretended")])
    with pytest.raises(Stopped):
        search(1, pretend, **BRIEF)
    trials = search(1, pretend, **BRIEF).history.succeeded("search")
    assert (trials[0].architecture, 1) in {(trial.architecture, trial.rung) for trial in trials}


@pytest.mark.parametrize(
    ("given", "views"), [({}, 2), ({"max_flops": 500_000}, None), ({"choices": {"flip": [0]}}, None)]
)
def test_a_winner_that_trains_with_flips_also_predicts_with_them_unless_flops_are_limited(
    search, given, views
):
    run = search(1, lambda job: replace(modelled(job), tolerated=("flip(1)",)), trials=1, **given)
    (candidate,), final = run.history.first_rung(), run.history.finished("final")[0]
    assert parse(final.architecture).learning.tta == views and final.flops == (views or 1) * candidate.flops


def test_the_summary_says_what_the_search_added(search, tmp_path):
    lost, won = (
        summarise(search(1, folding_scores(*scores), **BRIEF, out=str(tmp_path / str(scores[0]))))
        for scores in ((0.3, 0.3), (0.5, 0.98))
    )
    assert "the search added nothing" in lost
    assert re.search(r"scored 98.00% after \d+ steps, and the first starting network 80.00% after 120", won)


def test_a_bred_candidate_names_its_parents_trial_and_a_starting_network_none(search):
    trials = rows(search(1, trials=30).path / "trials.csv")
    assert not trials[0]["parent"] and sum(bool(row["parent"]) for row in trials) > 10
    assert all(int(row["parent"] or -1) < int(row["trial"]) for row in trials)


@pytest.mark.parametrize(("first_rung", "winner"), [(0.9, "fold"), (0.99, "convbn")])
def test_a_lead_that_is_fading_fast_does_not_win(search, first_rung, winner):
    assert family_of_finalist(search(2, folding_scores(first_rung, 0.95), **BRIEF)) == winner


def test_rivals_get_the_seconds_of_the_first_network_and_the_finalist_trains_on(search):
    jobs = []
    run = search(1, lambda job: jobs.append(job) or folding_scores(0.3, 0.3)(job), **BRIEF)
    first, *rivals = run.history.first_rung()[: run.history.plan.families]
    assert all(first.steps <= rival.steps <= 2.5 * first.steps for rival in rivals)
    assert all(rival.train_s <= 1.02 * first.train_s or rival.steps == first.steps for rival in rivals)
    assert max(rival.steps for rival in rivals) > 2 * first.steps
    (final,) = (job for job in jobs if job.purpose == "final")
    assert final.start_from and final.steps_before >= first.steps


def test_rivals_that_begin_beside_the_first_network_get_its_seconds_too(search):
    first, *others = sorted(
        search(8, folding_scores(0.3, 0.3), **BRIEF).history.first_rung(), key=lambda trial: trial.trial
    )
    assert max(rival.steps for rival in others[:7] if rival.is_starting) > 2 * first.steps


class OneStart(DefaultSpace):
    def starting_networks(self):
        return super().starting_networks()[:1]

    def other_families(self):
        return []


@pytest.mark.parametrize("workers", [1, 2])
def test_mutations_find_a_better_family_from_a_single_starting_network(search, workers):
    given = {"time": "5m", "batch": 8, "max_flops": 1e6, "trials": 12, "space": f"{__name__}:OneStart"}
    run = search(workers, folding_scores(0.5, 0.98), **given)
    finalist = run.history.finished("search")[run.history.finalists[0].search_trial]
    assert family_of_finalist(run) == "fold" and finalist.parent is not None and finalist.rung


@pytest.fixture
def many_images(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (13_000, 8, 8), np.uint8)
    np.savez(tmp_path / "many.npz", x_train=images, y_train=np.arange(13_000) % 3)
    return str(tmp_path / "many.npz")


@pytest.mark.parametrize(("scores", "goes_on"), [((0.5, 0.98), True), ((0.7, 0.82), False)])
def test_a_brief_search_goes_on_if_another_family_leads_widely(search, many_images, scores, goes_on):
    history = search(2, folding_scores(*scores), data=many_images, time="1h").history
    plan, last_s = history.plan, max(trial.started_s for trial in history.first_rung())
    assert plan.longer_search_until_s > 1.2 * plan.search_until_s
    assert (last_s > 1.1 * plan.search_until_s) == goes_on and history.elapsed_s < 3600


def test_a_search_that_is_stopped_while_it_goes_on_loses_nothing_and_goes_on(search, many_images, tmp_path):
    scoring = folding_scores(0.5, 0.98)

    def stopping(job):
        history = Run(tmp_path / "run").history
        if history.plan and history.elapsed_s > 1.05 * history.plan.search_until_s:
            raise Stopped("pretended")
        return scoring(job)

    with pytest.raises(Stopped):
        search(2, stopping, data=many_images, time="1h")
    before = Run(tmp_path / "run").history
    history = search(2, scoring, data=many_images, time="1h").history
    assert not before.searched and before.finished("search").items() < history.finished("search").items()
    assert before.running("search").keys() <= history.finished("search").keys()
    assert history.done and history.elapsed_s < 3600


class Halving(RandomSearch):
    stops_early = True


def test_candidates_climb_under_a_strategy_that_never_proposes_the_starting_networks(search):
    history = search(8, **BRIEF, batch=8, max_flops=1e6, trials=24, strategy=f"{__name__}:Halving").history
    assert history.plan.families and any(trial.rung for trial in history.succeeded("search"))


def test_a_continued_search_tries_no_family_a_second_time(search):
    for trials in 8, 12:
        history = search(1, trials=trials).history
    assert sum("over=rows" in trial.architecture for trial in history.first_rung()) == 1


def test_augmentation_is_judged_by_the_finalist_and_not_by_a_family_that_only_began_well(search):
    run = search(1, folding_scores(0.7, 0.82), **BRIEF)
    judges = {
        probe.architecture for probe in run.history.succeeded("probe") if probe.search_trial is not None
    }
    assert judges == {run.history.first_rung()[0].architecture}


def test_spare_devices_train_further_seeds_before_a_family_that_only_began_well(search):
    entries = search(5, folding_scores(0.7, 0.82), **BRIEF, baseline="none").history.finalists
    assert [entry.seed for entry in entries[:3]] == [0, 1, 2]
    assert len({entry.architecture for entry in entries[:3]}) == 1 and "fold" in entries[3].architecture


def test_a_lead_on_the_first_rung_alone_does_not_win(search):
    def second_rung_too_slow(job):
        is_later = isinstance(job, CandidateJob) and job.start_from
        return Outcome("out_of_time", train_s=1) if is_later else folding_scores(0.9, 0.9)(job)

    assert family_of_finalist(search(1, second_rung_too_slow, **BRIEF)) == "convbn"


def test_a_rival_is_not_lost_because_the_second_rung_ends_late(search):
    def slow_later(job):
        outcome = folding_scores(0.5, 0.98)(job)
        is_later = isinstance(job, CandidateJob) and job.start_from
        if is_later and job.deadline_s < 80:
            return Outcome("out_of_time", train_s=1)
        return replace(outcome, train_s=80) if is_later else outcome

    assert family_of_finalist(search(1, slow_later, **BRIEF)) == "fold"


def test_the_children_of_a_quick_family_get_the_steps_of_their_parent(search):
    trials = search(8, folding_scores(0.5, 0.98), **BRIEF).history.first_rung()
    children = [trial for trial in trials if "fold(height)" in trial.architecture and not trial.is_starting]
    assert max(child.steps for child in children) > 2 * min(
        trial.steps for trial in trials if not trial.trial
    )


def test_the_time_that_a_quick_finalist_leaves_goes_to_further_seeds(search):
    def quick_finals(job):
        return modelled(job, 1e11) if job.purpose == "final" else folding_scores(0.3, 0.3)(job)

    history = search(1, quick_finals, **BRIEF).history
    finals = [final for final in history.succeeded("final") if final.role == "finalist"]
    assert len({final.seed for final in finals}) == len(finals) > 2 and history.elapsed_s < 420
