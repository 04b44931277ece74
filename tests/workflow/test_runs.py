"""Whole runs on a simulated cluster."""

import json
from contextlib import suppress
from dataclasses import replace

import pytest

from hpcnas.architecture import parse
from hpcnas.cluster.protocol import Ready
from hpcnas.cluster.simulated import SimulatedPool
from hpcnas.errors import InputError, Stopped, UserError
from hpcnas.runs.run import Run
from hpcnas.runs.summary import summarise
from hpcnas.training.job import FullJob, Outcome, ScoringJob
from tests.launching import rows
from tests.pretend import outcome_of
from tests.simulating import is_final, modelled, scoring_alike, stopping_after


@pytest.mark.parametrize(("time", "workers"), [("4m", 1), ("10m", 2), ("30m", 16)])
def test_a_run_uses_its_time_and_ends_within_it(search, time, workers):
    run = search(workers, scoring_alike, time=time)
    assert 0.75 < run.history.elapsed_s / run.info.settings["time"] < 1
    assert len(rows(run.path / "trials.csv")) >= 2 * workers
    assert len(run.history.finished("final")) == workers


def test_the_winner_is_chosen_on_validation_and_alone_is_tested(search):
    run = search(trials=30, baseline="none", search_epochs=100, epochs=200)
    trials, summary = rows(run.path / "trials.csv"), rows(run.path / "summary.csv")
    best = sorted(trials, key=lambda row: (-float(row["fitness"]), int(row["flops"])))[:3]
    assert [parse(row["architecture"]).layers for row in summary] == [
        parse(row["architecture"]).layers for row in best
    ]
    assert [bool(row["test_accuracy"]) for row in summary] == [True, False, False]
    assert (run.path / "best/weights.safetensors").read_text() == summary[0]["architecture"]
    assert not (run.path / "weights").exists()
    front = [(int(row["params"]), float(row["fitness"])) for row in rows(run.path / "pareto.csv")]
    assert all(
        any(p <= int(row["params"]) and f >= float(row["fitness"]) for p, f in front) for row in trials
    )


def test_one_worker_one_seed_and_trials_give_the_same_search(search, tmp_path):
    def searched(name, seed, rate):
        run = search(1, lambda job: modelled(job, rate), trials=25, seed=seed, out=str(tmp_path / name))
        return [(row["architecture"], row["steps"]) for row in rows(run.path / "trials.csv")]

    assert searched("a", 1, 1e10) == searched("slower", 1, 1e9) != searched("b", 2, 1e10)


@pytest.mark.parametrize("budget", [{"trials": 12}, {"time": "30m", "max_flops": 2e6}])
def test_a_run_stopped_at_any_moment_continues_to_its_end(search, tmp_path, budget):
    out, reported = tmp_path / "run", []
    for attempt in range(200):
        try:
            run = search(1 + attempt % 3, stopping_after(4), **budget)
            break
        except Stopped:
            assert rows(out / "trials.csv")[: len(reported)] == reported
            reported = rows(out / "trials.csv")
            with (out / "journal.jsonl").open("a") as journal:
                journal.write('{"event":"result","at_s":1,"purp')
            (out / "trials.csv").write_text("edited by hand")
    trials = rows(out / "trials.csv")
    assert attempt > 2 and run.history.done and trials[: len(reported)] == reported
    assert len({row["trial"] for row in trials}) == len(trials)
    assert len({(row["architecture"], row["rung"]) for row in trials}) == len(trials)
    assert len(trials) == budget.get("trials", len(trials)) and run.history.elapsed_s < 1800 + 1e9 * (
        "trials" in budget
    )


def test_a_finished_run_is_left_alone_until_its_budget_grows(search):
    first = search(trials=10, baseline="none")
    files = {name: (first.path / name).read_bytes() for name in ("journal.jsonl", "run.json")}
    for budget in ({}, {"trials": 10}, {"trials": 5}):
        search(pretend=None, **budget)
    assert {name: (first.path / name).read_bytes() for name in files} == files

    def poor_finals(job):
        return replace(modelled(job), fitness=0.1) if isinstance(job, FullJob) else modelled(job)

    search(pretend=poor_finals, trials=20)
    summary = rows(first.path / "summary.csv")
    assert len(rows(first.path / "trials.csv")) == 20 and len(summary) == 6
    assert Run(first.path).info.settings["trials"] == 20
    assert Run(first.path).history.winner == first.history.winner and summary[0]["test_accuracy"]
    assert (first.path / "best/weights.safetensors").read_text() == summary[0]["architecture"]


def test_other_settings_or_data_are_refused_with_the_difference(search):
    run = search(trials=3, seed=4)
    about = (run.path / "run.json").read_bytes()
    with pytest.raises(InputError, match="--seed was 4 and is now 5"):
        search(trials=9, seed=5)
    with pytest.raises(InputError, match=r"its data was stripes.* is now sample"):
        search(trials=9, data="sample")
    with pytest.raises(InputError, match="run of the search command"):
        search(command="train", architecture="gap")
    assert (run.path / "run.json").read_bytes() == about


def test_a_folder_with_someone_elses_results_is_not_overwritten(search, tmp_path):
    (tmp_path / "summary.csv").write_text("mine")
    with pytest.raises(InputError, match=r"summary\.csv would be overwritten"):
        search(trials=1, out=str(tmp_path))


def test_a_newer_format_is_refused(search):
    path = search(trials=1).path
    (path / "run.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(InputError, match="upgrade"):
        Run(path)


def test_when_the_finalists_fail_the_next_best_are_trained(search):
    failed = []

    def pretend(job):
        if isinstance(job, FullJob) and len(failed) < 2:
            failed.append(job.architecture)
            return Outcome("diverged")
        return replace(modelled(job), fitness=0.99) if isinstance(job, FullJob) else modelled(job)

    summary = rows(search(2, pretend, trials=8).path / "summary.csv")
    assert [row["status"] for row in summary] == ["ok", "diverged", "diverged", "ok"]
    assert summary[0]["architecture"] not in failed


def test_a_budget_too_small_for_any_candidate_still_gives_a_model(search):
    run = search(2, time="1m", preset="async-evolution", search_epochs=1e6)
    assert {row["status"] for row in rows(run.path / "trials.csv")} == {"out_of_time"}
    assert run.history.elapsed_s < 60 and "not chosen by a search" in summarise(run)


def test_a_silent_workers_trial_goes_to_another(search):
    class OneRankDies(SimulatedPool):
        def receive(self, timeout_s):
            arrived = super().receive(timeout_s)
            return [(rank, report) for rank, report in arrived if rank != 2 or isinstance(report, Ready)]

    trials = rows(
        search(pool=OneRankDies(2, lambda job: outcome_of(job, 1.0)), trials=30).path / "trials.csv"
    )
    assert [row["rank"] for row in trials] == ["1"] * 30 and sorted(row["attempt"] for row in trials)[
        -2:
    ] == ["1", "2"]


def test_a_full_disk_stops_the_run_ready_to_continue(search, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    def pretend(job):
        monkeypatch.setattr("os.fsync", full)
        return modelled(job)

    with pytest.raises(Stopped, match="No space left"):
        search(pretend=pretend, trials=6)
    monkeypatch.undo()
    assert len(rows(search(trials=6).path / "trials.csv")) == 6


def test_a_warm_start_is_learnt_from_and_not_trained_again(search, tmp_path):
    earlier = search(trials=40, out=str(tmp_path / "earlier")).path
    old = {row["architecture"] for row in rows(earlier / "trials.csv")}
    run = search(trials=10, warm_start=[str(earlier)])
    assert not old & {row["architecture"] for row in rows(run.path / "trials.csv")}
    assert len(run.history.warm_start[str(earlier)]) == 40


def test_train_reports_the_spread_over_seeds(search):
    def pretend(job):
        number = int(job.weights.removesuffix(".safetensors")[-1]) if isinstance(job, ScoringJob) else 0
        return replace(modelled(job), fitness=0.9 + number / 100)

    search(pretend=pretend, command="train", architecture="conv(4) gap", seeds=2, seed=7)
    run = search(pretend=pretend, command="train", architecture="conv(4) gap", seeds=3)
    assert [(row["role"], row["seed"]) for row in rows(run.path / "summary.csv")] == [
        ("trained", seed) for seed in "789"
    ]
    assert "mean 91.00, std 1.00, min 90.00, max 92.00" in summarise(run)


def stopping_in_the_final_round(job):
    if isinstance(job, FullJob):
        raise Stopped("pretended")
    return modelled(job)


def test_more_time_does_not_discard_the_trainings_under_way(search):
    with pytest.raises(Stopped):
        search(2, stopping_in_the_final_round, time="10m")
    history = search(2, time="11m").history
    assert [history.finished("final")[number].attempt for number in (0, 1)] == [2, 2]
    assert not history.running("final") and history.elapsed_s < 660


def test_a_final_round_continued_on_fewer_workers_still_ends_in_time(search):
    def slow_to_compile(job):
        if isinstance(job, ScoringJob):
            return modelled(job)
        return replace(
            modelled(replace(job, steps=10**9, deadline_s=max(job.deadline_s - 10, 2))), compile_s=10
        )

    with pytest.raises(Stopped):
        search(8, stopping_in_the_final_round, time="10m")
    assert search(1, slow_to_compile).history.elapsed_s < 600


def test_a_finalist_that_hangs_does_not_hold_up_the_end(search):
    def pretend(job):
        return outcome_of(job, 1e5) if is_final(job, 0) else modelled(job)

    history = search(2, pretend, time="10m").history
    assert history.done and history.elapsed_s < 600 and history.finished("final")[1].status == "ok"


@pytest.mark.parametrize("status", ["storage_failed", "crashed"])
def test_a_finalist_is_not_blamed_for_a_full_disk_or_one_kill(search, status):
    faults = [Outcome(status, message="No space left")]

    def pretend(job):
        return faults.pop() if isinstance(job, FullJob) and faults else modelled(job)

    with suppress(Stopped):
        search(1, pretend, trials=4)
    (final,) = search(1, pretend, trials=4).history.finished("final").values()
    assert (final.status, final.attempt) == ("ok", 2)


def test_a_loose_limit_is_not_a_target(search, tmp_path):
    plans = [
        search(time="5m", out=str(tmp_path / str(limit)), max_flops=limit).history.plan
        for limit in (None, 10**10)
    ]
    assert plans[0] == plans[1]


def test_a_seed_that_failed_is_tried_again_by_the_next_job(search):
    def hanging(*seeds):
        return lambda job: (
            Outcome("hung") if isinstance(job, FullJob) and job.seed in seeds else modelled(job)
        )

    given = {"command": "train", "architecture": "conv(4) gap", "seeds": 2}
    with pytest.raises(UserError, match="hung"):
        search(1, hanging(0, 1), **given)
    search(1, hanging(1), **given)
    summary = rows(search(1, **given).path / "summary.csv")
    assert [(row["seed"], bool(row["test_accuracy"])) for row in summary if row["status"] == "ok"] == [
        ("0", True),
        ("1", True),
    ]


def test_a_winner_whose_test_failed_is_tested_by_the_next_job(search):
    def from_the_saved_model(job):
        assert isinstance(job, ScoringJob) and job.weights.endswith("best/weights.safetensors")
        return modelled(job)

    run = search(1, lambda job: Outcome("hung") if isinstance(job, ScoringJob) else modelled(job), trials=2)
    assert not rows(run.path / "summary.csv")[0]["test_accuracy"]
    assert rows(search(1, from_the_saved_model).path / "summary.csv")[0]["test_accuracy"]


def test_each_command_of_a_slurm_job_has_a_folder_and_finds_it_again(search, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_JOB_ID", "77")
    monkeypatch.setattr("hpcnas.cluster.slurm.seconds_left", lambda: 400)
    commands = {"max_params": 5000}, {}, {"command": "train", "architecture": "gap"}, {"time": "1m"}
    runs = [search(1, out=None, **given) for given in commands * 2]
    assert [run.path.name for run in runs] == ["job-77", "job-77-2", "job-77-3", "job-77-4"] * 2
    assert {len(run.history.jobs) for run in runs} == {1}


def test_a_tilde_is_the_home_folder(search, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    search(trials=2, out="~/a")
    assert search(trials=2, out="~/b", warm_start=["~/a"]).path == tmp_path / "b"
