"""Lent cores, the baseline's verdict and the front, on a simulated cluster."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import partial

import pytest

from hpcnas.architecture import parse
from hpcnas.cluster.protocol import Ready
from hpcnas.cluster.simulated import SimulatedPool
from hpcnas.engine import placement
from hpcnas.errors import InputError, Stopped
from hpcnas.planning.policy import Policy
from hpcnas.runs.events import Clock
from hpcnas.runs.journal import Journal
from hpcnas.runs.run import Run
from hpcnas.runs.summary import summarise
from hpcnas.training.job import FullJob, Outcome, ScoringJob
from tests.launching import rows
from tests.simulating import is_final, modelled

BASELINE = "conv(4,k=3) gap"


def trained(run):
    """Returns the full trainings, less a candidate that has won with the weights that it had."""
    return [final for final in run.history.finished("final").values() if final.role != "candidate"]


CpuNodes = partial(SimulatedPool, workers_a_node=6)


@pytest.mark.parametrize(
    ("workers", "given", "crews"),
    [
        (2, {}, [[1, 2]]),
        (2, {"baseline": BASELINE}, [[1], [2]]),
        (12, {}, [[1, 2, 3], [4, 5, 6], [7, 8, 9], [10, 11, 12]]),
        (5, {}, [[1, 2, 3, 4]]),
        (4, {"batch": 64}, [[1, 2], [3, 4]]),
    ],
)
def test_idle_cores_of_the_same_host_go_to_the_finalists(search, workers, given, crews):
    finals = trained(search(pool=CpuNodes(workers, modelled), time="10m", **given))
    first_round = (final for final in finals if final.started_s == finals[0].started_s)
    assert sorted(sorted([each.rank, *each.lenders]) for each in first_round) == crews


@pytest.mark.parametrize(("rate", "group"), [(1e8, 1), (1e10, 4)])
def test_gpus_of_a_node_share_a_finalist_that_is_large_enough(search, monkeypatch, rate, group):
    monkeypatch.setattr("hpcnas.workflow.search.POLICY", Policy(least_gpu_flops=2e8, most_size=1000))
    jobs = []
    pool = SimulatedPool(
        16, lambda job: jobs.append(job) or modelled(job, rate), workers_a_node=8, on_gpus=True
    )
    finals = trained(search(pool=pool, time="20m", trials=20, folds=1))
    assert len(finals) == 16 // group and {len(final.lenders) for final in finals} == {group - 1}
    assert all(len({(rank - 1) // 8 for rank in (own.rank, *own.lenders)}) == 1 for own in finals)
    assert {(len(job.lent_gpus), job.lent) for job in jobs if isinstance(job, FullJob)} == {(group - 1, ())}


class OneCore(SimulatedPool):
    def receive(self, timeout_s):
        return [
            (rank, replace(report, device="cpu0") if isinstance(report, Ready) else report)
            for rank, report in super().receive(timeout_s)
        ]


def test_workers_that_share_a_core_each_get_a_network_to_train_fully(search):
    finals = search(pool=OneCore(4, modelled), trials=8).history.succeeded("final")
    assert len({final.architecture for final in finals}) == 4


def test_a_training_that_keeps_crashing_with_helpers_goes_on_alone(search):
    run = search(pool=CpuNodes(2, lambda job: Outcome("crashed") if job.lent else modelled(job)), time="10m")
    final = run.history.finished("final")[0]
    assert (final.status, final.attempt) == ("ok", 3)


def test_many_devices_train_further_seeds_and_the_built_in_baseline(search):
    finals = search(24, time="20m").history.finished("final").values()
    assert len({(each.architecture, each.seed) for each in finals}) == 24
    assert [each.role for each in finals].count("baseline") == 3
    assert len({each.architecture for each in finals}) == 9


def scoring(baseline_val, baseline_right, winner_right):
    """Of 1,000 test images."""

    def pretend(job):
        own = job.architecture.startswith(BASELINE)
        if not isinstance(job, ScoringJob):
            return replace(modelled(job), fitness=baseline_val if own else 0.8)
        right = baseline_right if own else winner_right
        return Outcome("ok", right / 1000, right / 1000, confusion=[[0, 0, right], [0, 1, 1000 - right]])

    return pretend


@pytest.mark.parametrize(
    ("right", "words"),
    [(900, "10.00 points ahead.*exceeds the noise of 3.1"), (810, "is within"), (700, "behind.*exceeds")],
)
def test_the_verdict_sets_the_lead_against_the_noise(search, right, words):
    assert re.search(words, summarise(search(2, scoring(0.7, 800, right), trials=4, baseline=BASELINE)))


@pytest.mark.parametrize(("limit", "saved"), [(None, True), (3, True), (2, False)])
def test_a_better_baseline_is_saved_if_it_is_within_the_limits(search, limit, saved):
    run = search(2, scoring(0.9, 800, 800), trials=2, baseline=BASELINE, max_layers=limit)
    assert ((run.path / "best/weights.safetensors").read_text().startswith(BASELINE)) == saved
    assert ("the baseline is the saved model" in summarise(run)) == saved
    assert {"winner", "baseline"} <= {row["role"] for row in rows(run.path / "summary.csv")}


def test_on_one_device_the_baseline_gets_half_of_the_time(search):
    run = search(1, time="10m", baseline="convbn(64) convbn(64) gap", epochs=10_000)
    first, second = (run.history.finished("final")[number].train_s for number in (0, 1))
    assert first == pytest.approx(second, rel=0.1) and run.history.elapsed_s < 600


def test_the_summary_says_when_the_baseline_got_no_time(search):
    def pretend(job):
        return replace(modelled(job), validate_s=400.0) if is_final(job, 0) else modelled(job)

    run = search(1, pretend, time="10m", baseline=BASELINE, epochs=10_000)
    assert "no comparison with the baseline, whose training got no time" in summarise(run)


def test_a_baseline_that_does_not_fit_the_images_is_refused_at_once(search, tmp_path):
    with pytest.raises(InputError, match=r"maxpool\(99\)"):
        search(trials=2, baseline="maxpool(99)")
    assert not (tmp_path / "run").exists()


def test_pareto_trains_tests_and_saves_networks_along_the_front(search):
    def larger_is_better(job):
        outcome = modelled(job)
        return replace(outcome, fitness=min(len(job.architecture) / 200, 1)) if outcome.fitness else outcome

    run = search(2, larger_is_better, time="10m", pareto=True, max_flops=1_000_000)
    summary, front = rows(run.path / "summary.csv"), rows(run.path / "pareto.csv")
    assert len(summary) == 4 and all(row["test_accuracy"] for row in summary)
    ends, finalists = (
        {parse(row["architecture"]).layers for row in own} for own in ((front[0], front[-1]), summary)
    )
    assert ends <= finalists
    for row in summary:
        saved = run.path / f"front/final-{row['trial']}/weights.safetensors"
        assert saved.read_text() == row["architecture"]
    assert run.history.elapsed_s < 600


def test_train_uses_the_time_that_it_is_given(search):
    assert 90 < search(1, command="train", architecture=BASELINE, time="2m", seeds=2).history.elapsed_s < 120


def test_train_refuses_a_time_that_its_seeds_cannot_share(search):
    with pytest.raises(InputError, match="40 more seeds"):
        search(1, command="train", architecture=BASELINE, time="2m", seeds=40)


def test_a_baseline_learns_like_the_finalists_where_it_names_nothing_else(search):
    def pretend(job):
        return replace(modelled(job), tolerated=["flip(1)"])

    entry = search(2, pretend, trials=2, baseline=BASELINE + " lr(3e-4)").history.finalists[1]
    assert entry.architecture.startswith(BASELINE + " lr(3e-4)") and "flip(0.5)" in entry.architecture


def test_a_finalist_is_awaited_although_the_baseline_has_finished(search):
    def pretend(job):
        outcome = scoring(0.5, 500, 900)(job)
        return replace(outcome, validate_s=4.0) if is_final(job, 0) else outcome

    assert search(2, pretend, time="10m", baseline=BASELINE).history.winner == 0


def test_a_failed_finalist_is_replaced_while_the_baseline_trains(search):
    def pretend(job):
        return Outcome("diverged", train_s=1.0) if is_final(job, 0) else modelled(job)

    finals = search(2, pretend, time="10m", baseline="convbn(99) gap", epochs=10_000).history.finished(
        "final"
    )
    assert finals[2].train_s == pytest.approx(finals[1].train_s, abs=5)


def test_trainings_that_take_turns_are_left_their_whole_length(search):
    run = search(1, time="4m", epochs=30, pareto=True, strategy="evolution")
    assert {each.steps for each in trained(run)} == {102}


def test_stops_do_not_use_up_a_finalists_retries(search):
    faults = ["crash", "stop", "stop"]

    def pretend(job):
        fault = faults.pop() if isinstance(job, FullJob) and faults else None
        if fault == "stop":
            raise Stopped("pretended")
        return Outcome("crashed") if fault else modelled(job)

    for _ in range(3):
        with suppress(Stopped):
            run = search(1, pretend, trials=2)
    assert [(each.status, each.attempt) for each in trained(run)] == [("ok", 4)]


def test_a_stop_leaves_the_turns_as_they_were(search, tmp_path):
    def pretend(job):
        turns.extend([job.max_train_s] if isinstance(job, FullJob) else [])
        if len(turns) == 1:
            raise Stopped("pretended")
        return modelled(replace(job, max_train_s=turns[-1] / 4) if isinstance(job, FullJob) else job)

    turns, given = [], {"time": "10m", "baseline": "convbn(64) gap", "epochs": 10_000}
    with pytest.raises(Stopped):
        search(1, pretend, **given)
    most_of_its_turn = Run(tmp_path / "run").history.elapsed_s + 0.75 * turns[0]
    Journal(tmp_path / "run/journal.jsonl").append([Clock(at_s=most_of_its_turn)], False)
    search(1, pretend, **given)
    assert len(turns) >= 3 and turns == pytest.approx([turns[0]] * len(turns))


def test_a_finalist_that_reports_a_little_late_can_still_win(search):
    def pretend(job):
        outcome = scoring(0.5, 500, 900)(job)
        return replace(outcome, validate_s=30.0, fitness=0.99) if is_final(job, 1) else outcome

    history = search(2, pretend, time="3h", trials=4, epochs=10**6).history
    assert history.winner == 1 and history.elapsed_s < 3 * 3600


def test_every_finalist_that_a_stop_interrupted_is_finished(search, tmp_path):
    class StopsAfterOneFinalist(SimulatedPool):
        def receive(self, timeout_s):
            if Run(tmp_path / "run").history.succeeded("final"):
                raise Stopped("pretended")
            return super().receive(timeout_s)

    def pretend(job):
        return replace(modelled(job), train_s=1.0) if is_final(job, 0) else modelled(job)

    given = {"time": "5m", "trials": 4, "epochs": 10**6}
    with pytest.raises(Stopped):
        search(pool=StopsAfterOneFinalist(3, pretend), **given)
    assert len(trained(search(3, pretend, **given))) == 3


def test_few_candidates_get_a_device_each(search):
    trials = (
        search(pool=SimulatedPool(4, modelled, slots=4), trials=4, strategy="random")
        .history.finished("search")
        .values()
    )
    assert len({trial.device for trial in trials}) == 4


def test_gpus_that_share_a_training_are_a_power_of_two():
    gpus = [Ready(f"gpu{place}", "T4", 4, lends_within="node", gpu=str(place)) for place in range(7)]
    assert [*map(len, placement.groups(gpus, 4))] == [4, 2, 1]
