"""Successive halving, in whole runs on a simulated cluster."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from hpcnas.engine.successive_halving import FrontHalving, SuccessiveHalving
from hpcnas.errors import Stopped
from hpcnas.runs.ranking import best_first
from tests.launching import rows
from tests.simulating import modelled, stopping_after, trial

LONG = {"time": "1h", "epochs": 4000, "max_flops": 500_000}


def test_the_best_go_on_from_their_weights_and_the_others_end_early(search):
    def pretend(job):
        if job.purpose == "search" and job.start_from:
            assert Path(job.start_from).read_text() == job.architecture
            started.append(True)
        return modelled(job)

    started = []
    run = search(4, pretend, **LONG)
    trials, first = run.history.finished("search"), run.history.plan.search_steps
    longer = [each for each in trials.values() if each.rung]
    counts = Counter(each.rung for each in trials.values())
    assert counts[0] > 1.5 * counts[1] > 2 * counts[2] > 0 and sum(started) == len(longer)
    for each in longer:
        before = trials[each.continues]
        assert (before.architecture, before.rung + 1) == (each.architecture, each.rung)
        may_be_quicker = each.is_starting or "fold(" in each.architecture or "shared(" in each.architecture
        assert each.status != "ok" or may_be_quicker or before.steps < each.steps <= first * 3**each.rung + 1
    fitnesses = sorted(each.fitness for each in run.history.first_rung())
    chosen = [trials[each.continues].fitness for each in longer if each.rung == 1]
    assert sum(chosen) / len(chosen) > fitnesses[len(fitnesses) * 2 // 3]


def test_scores_of_different_lengths_are_not_ranked_as_equals(search):
    def worse_with_length(job):
        outcome = modelled(job)
        return (
            replace(outcome, fitness=outcome.fitness - 0.02)
            if getattr(job, "start_from", None) and outcome.fitness
            else outcome
        )

    run = search(2, worse_with_length, **LONG)
    trials = run.history.finished("search")
    top = max(each.rung for each in run.history.succeeded("search"))
    assert top > 0 and trials[run.history.finalists[0].search_trial].rung == top
    assert {trials[int(row["trial"])].rung for row in rows(run.path / "pareto.csv")} == {0}


def test_a_continued_run_keeps_its_rungs(search, tmp_path):
    run = None
    while not run:
        with suppress(Stopped):
            run = search(3, stopping_after(15), **LONG)
    continued = [each.continues for each in run.history.finished("search").values() if each.rung]
    assert len(run.history.jobs) > 3 and len(set(continued)) == len(continued) > 5


def test_an_extension_trains_on_although_the_weights_were_pruned(search):
    jobs = {}

    def pretend(job):
        assert not getattr(job, "start_from", None) or Path(job.start_from).exists()
        if job.purpose == "search":
            jobs[int(Path(job.save_to).stem.rpartition("-")[2])] = job
        return modelled(job)

    search(2, pretend, **LONG | {"time": "20m"})
    history = search(2, pretend, **LONG).history
    promoted = [(trial, jobs[trial.trial]) for trial in history.succeeded("search") if trial.rung]
    afresh = {job.steps / 3**trial.rung for trial, job in promoted if not job.start_from}
    first = history.plan.search_steps
    assert afresh and afresh <= {first, 2.5 * first}  # another family may take more, if it is quick


def test_a_count_of_trials_or_a_given_length_leaves_one_rung(search, tmp_path):
    for number, given in enumerate(
        [{"trials": 12}, LONG | {"search_epochs": 100}, LONG | {"strategy": "random"}]
    ):
        trials = rows(search(out=str(tmp_path / str(number)), **given).path / "trials.csv")
        assert {row["rung"] for row in trials} == {"0"}


def test_only_so_many_wait_with_their_weights():
    halving = SuccessiveHalving(2, 3, most_waiting=3)
    records = [trial(number, fitness=number * 7 % 10 / 10) for number in range(10)]
    dropped = [each for record in records for each in halving.add(record)]
    assert best_first(dropped) == best_first(records)[3:]
    assert list(halving.leaders()) == [(best_first(records)[0], True)]


def test_the_candidates_of_an_extension_can_win(search):
    def new_is_better(job):
        return modelled(job) if job.architecture in old else replace(modelled(job), fitness=0.999)

    history = search(2, **LONG | {"time": "20m"}).history
    old = {each.architecture for each in history.finished("search").values()}
    assert history.plan.rungs > 1
    assert search(2, new_is_better, trials=len(old) + 20).history.finalists[0].architecture not in old


def test_a_front_promotes_its_small_networks_and_not_the_beaten_ones():
    halving = FrontHalving(2, 3, 32, lambda network: network.layers[0].units)
    scores = {1000: 0.9, 1100: 0.89, 1200: 0.88, 900: 0.87, 10: 0.5, 20: 0.4, 100: 0.7, 150: 0.6, 200: 0.65}
    for units, score in scores.items():
        halving.add(trial(units - 1, fitness=score))
    promoted = []
    while (leader := next(halving.leaders()))[1]:
        halving.promote(leader[0])
        promoted.append(leader[0].architecture)
    assert promoted == ["dense(1000)", "dense(10)", "dense(100)"]
