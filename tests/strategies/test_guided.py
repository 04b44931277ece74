import math
from collections import deque
from dataclasses import replace
from random import Random
from statistics import mean

import numpy as np
import pytest

from benchmarks.agents.rewards import TASK, accuracy, make, search
from hpcnas.architecture import parse
from hpcnas.errors import InputError
from hpcnas.spaces import SPACES, Limits
from hpcnas.strategies import Evaluation
from hpcnas.strategies.guided.surrogate import Posterior
from hpcnas.strategies.guided.window import Window

A, B, C, D = (parse(f"conv({filters},k=3) gap") for filters in (8, 16, 32, 64))
UNFIT = parse("conv(8,k=99,pad=valid)")


def params(architecture):
    return architecture.cost(TASK).params


def ranked(evaluations):
    window = Window(12, params)
    window.add([Evaluation(*each) for each in evaluations])
    scores = window.scores()
    return sorted(scores, key=scores.get, reverse=True)


def test_finds_better_networks_than_evolution_in_few_trials():
    def best(name, **options):
        runs = (search(make(name, seed=seed, **options), accuracy, 40, workers=4) for seed in range(3))
        return mean(max(each.fitness for each in run) for run in runs)

    assert best("guided", pool=60) > best("evolution") + 0.05


def test_starts_with_the_sound_networks_that_it_has_not_seen():
    strategy = make("guided", "default")
    first, second, *others = strategy.space.starting_networks()
    strategy.tell([Evaluation(second, 0.5)])
    asked = strategy.ask(len(others) + 3)
    mutants, families = (
        [each for each in asked if strategy.parent_of(each)],
        len(strategy.space.other_families()),
    )
    assert asked == [first, *others[: families - 1], *mutants, *others[families - 1 :]] and len(mutants) == 2


def test_spare_workers_get_relatives_of_the_sound_networks():
    strategy = make("guided", "default", pool=40)
    sound = strategy.ask(len(strategy.space.starting_networks()))

    def novelty(networks):
        return mean(min(len(set(each.layers) - set(one.layers)) for one in sound) for each in networks)

    assert novelty(strategy.ask(20)) < 0.7 * novelty(make("random", "default").ask(20))


def test_a_higher_rung_outranks_any_fitness_below_it():
    told = [(A, 0.9), (B, 0.8), (C, None), (D, 0.7), (B, 0.3, 1), (D, 0.4, 1), (D, 0.7, 0)]
    assert ranked(told) == [D, B, A, C]


def test_another_runs_results_are_ranked_apart():
    assert ranked([(A, 0.2, -1), (B, 0.1, -1), (C, 0.9), (D, 0.8)])[:2] in ([A, C], [C, A])


def test_a_fitness_that_is_no_number_is_a_failure():
    assert ranked([(A, math.nan), (B, 0.1, -1), (C, math.inf)])[0] == B


@pytest.mark.parametrize("rung", [-1, 0])
def test_a_flood_of_results_leaves_a_bounded_window_that_holds_the_best(rung):
    strategy = make("guided", "async-evolution", window=30)
    flood = [Evaluation(each, -params(each), rung) for each in make("random", "async-evolution").ask(1000)]
    strategy.tell([*flood, Evaluation(UNFIT, 1.0, rung)])
    assert mean(map(params, strategy.ask(3))) < np.median([-each.fitness for each in flood])
    assert len(strategy.window.scores()) <= 30
    assert max(flood, key=lambda each: each.fitness).architecture in strategy.window.scores()


def test_many_workers_share_a_fit(monkeypatch):
    strategy = make("guided", "async-evolution", pool=40)
    running, fits = deque(strategy.ask(256)), []
    monkeypatch.setattr(
        "hpcnas.strategies.guided.guided.Posterior", lambda *given: fits.append(1) or Posterior(*given)
    )
    for _ in range(200):
        strategy.tell([Evaluation(done := running.popleft(), -params(done))])
        running += strategy.ask(1)
    assert len(running) == 256 and 1 <= len(fits) <= 8


def test_a_running_trial_makes_its_neighbours_less_attractive():
    known, scores, pool = np.array([[0.0], [0.1]]), np.array([-1.0, 1.0]), np.array([[1.0], [1.05], [-1.0]])
    bar = np.array([1.0])
    idle, busy = (Posterior(known, scores, running, pool) for running in (pool[:0], pool[:1]))
    near, far = (busy.improvement(bar) / idle.improvement(bar))[1:, 0]
    assert near < 0.8 < far
    idle.start(0)
    assert idle.improvement(bar) == pytest.approx(busy.improvement(bar))


def test_seeking_the_front_finds_good_networks_of_every_size():
    def reward(architecture):
        return 1 - 3 * params(architecture) ** -0.25

    def front(seeks):
        strategy = make("guided", "default", pool=60)
        strategy.seeks_front = seeks
        found = [each.architecture for each in search(strategy, reward, 40, workers=2)]
        within = ([each for each in found if params(each) <= limit] for limit in np.geomspace(1e4, 1e6, 9))
        return mean(max(map(reward, each), default=0) for each in within)

    assert front(True) > front(False) + 0.05


def test_limits_that_admit_nothing_give_no_proposals():
    assert make("guided", "async-evolution", limits=Limits(params=5)).ask(1) == []


@pytest.mark.parametrize(("option", "value"), [("pool", "0"), ("window", "2"), ("size_prior", "nan")])
def test_a_bad_value_is_refused(option, value):
    with pytest.raises(InputError, match=f"option {option}"):
        make("guided", **{option: value})


def test_every_network_has_equally_many_finite_features():
    spaces = [kind(TASK) for kind in SPACES.values()]
    networks = [space.canonical(space.sample(Random(seed))) for space in spaces for seed in range(20)]
    networks += [parse("lr(1e-3) wd(0)"), parse("maxpool(2) dense(5)")]
    assert np.isfinite(np.array([spaces[0].features(each) for each in networks])).all()


@pytest.mark.parametrize(("setting", "value"), [("lr", 0.02), ("wd", 0.4), ("flip", 0.5), ("shift", 2)])
def test_features_tell_learning_settings_apart(setting, value):
    space, network = SPACES["default"](TASK), parse("convbn(8) gap lr(1e-2) wd(0.1) flip(0) shift(0)")
    changed = replace(network, learning=replace(network.learning, **{setting: value}))
    assert space.features(changed) != space.features(network)
