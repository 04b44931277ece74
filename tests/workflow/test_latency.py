"""Searches under a latency limit and along a front, with a made-up clock that the estimate cannot match."""

import zlib
from dataclasses import replace
from itertools import pairwise

import pytest

from hpcnas.architecture import parse
from hpcnas.config.settings import validate
from hpcnas.errors import InputError
from hpcnas.model import latency
from hpcnas.report import write_report
from hpcnas.workflow import limits
from tests.launching import rows
from tests.simulating import TASK, modelled


def seconds(text):
    """Gives each network a speed of its own, up to 1.5 times as slow as the next."""
    network = parse(text)
    return (2e-5 + network.cost(TASK).flops / 1e9) * (1 + zlib.crc32(str(network.layers).encode()) % 50 / 100)


def larger_is_better(job):
    outcome = modelled(job)
    fitness = 1 - 1 / parse(job.architecture).cost(TASK).flops ** 0.1
    return replace(outcome, fitness=fitness) if outcome.fitness else outcome


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    monkeypatch.setattr(latency, "measure", lambda card, _: seconds(card.architecture))
    monkeypatch.setattr(limits, "_random_weights", lambda *_: {})


@pytest.mark.parametrize("limit_ms", [0.5, 4])
def test_every_finalist_keeps_the_limit_and_the_winner_uses_it(search, limit_ms):
    run = search(4, larger_is_better, trials=20, strategy="evolution", max_latency=f"{limit_ms}ms")
    taken_ms = [
        1000 * seconds(row["architecture"])
        for row in rows(run.path / "summary.csv")
        if row["role"] != "baseline"
    ]
    assert len(taken_ms) > 1 and limit_ms / 2 < taken_ms[0] and max(taken_ms) <= limit_ms
    front = rows(run.path / "pareto.csv")
    assert [float(row["latency_ms"]) for row in front] == pytest.approx(
        [1000 * seconds(row["architecture"]) for row in front], abs=1e-5
    )


@pytest.mark.parametrize(("cost", "column"), [("flops", "flops"), ("latency", "latency_ms")])
def test_a_front_weighs_the_chosen_cost_and_stops_weak_candidates_early(search, cost, column):
    run = search(
        2, larger_is_better, time="10m", epochs=4000, max_flops=500_000, pareto=True, pareto_cost=cost
    )
    front = [(float(row[column]), float(row["fitness"])) for row in rows(run.path / "pareto.csv")]
    assert len(front) > 2 and all(a < c and b <= d for (a, b), (c, d) in pairwise(front))
    longer = [trial.flops for trial in run.history.succeeded("search") if trial.rung == 1]
    assert 1 < len(longer) < len(run.history.first_rung()) * 2 / 3 and max(longer) > 2 * min(longer)
    assert f"fitness against {cost}" in write_report([run.path]).read_text().lower()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"max_latency": "1us"}, "the quickest that was timed here takes"),
        ({"max_latency": "2"}, "not a time with a unit"),
        ({"pareto_cost": "flops"}, "give both"),
    ],
)
def test_what_cannot_be_done_is_refused_before_a_folder_is_made(search, tmp_path, given, message):
    with pytest.raises(InputError, match=message):
        search(trials=2, **given)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("text", ["2ms", "2.0 MS", "2000us", "2000µs", ".002s", 0.002])
def test_a_latency_is_read_as_people_type_it(text):
    assert validate({"max_latency": text}).max_latency == pytest.approx(0.002)
