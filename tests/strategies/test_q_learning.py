import math
import os
import subprocess
import sys
from statistics import mean

import numpy as np
import pytest

from benchmarks.agents.rewards import TASK, accuracy, make, search
from hpcnas.architecture import parse
from hpcnas.spaces import SPACES, Limits
from hpcnas.strategies import Evaluation
from hpcnas.strategies.q_learning import learner
from hpcnas.strategies.q_learning.actions import Actions
from hpcnas.strategies.q_learning.features import COLUMNS, row


@pytest.fixture(scope="module")
def log():
    return search(make("random", seed=7), accuracy, 300)


@pytest.fixture
def fits(monkeypatch):
    """The rows and targets of every gradient step, none of which is taken."""
    calls = []
    monkeypatch.setattr(learner.ValueLearner, "fit", lambda _, *arguments: calls.append(arguments))
    return calls


def test_the_papers_layers_need_only_its_16_numbers():
    rows = np.stack([row(layer) for layer in SPACES["metabuilder"].vocabulary])
    assert rows[:, 16:].sum() == 0
    assert row(parse("avgpool(7,stride=3)").layers[0])[:16].tolist() == [0] * 7 + [1, 1, 1] + [0] * 6


@pytest.mark.parametrize("space", SPACES)
def test_every_action_has_a_row_of_its_own(space):
    actions = Actions(SPACES[space](TASK)).all
    extra = SPACES[space](TASK).extra_features
    described = {row(action, extra).tobytes() for action in actions}
    assert len(described - {bytes(4 * len(COLUMNS + extra))}) == len(actions)


def test_epsilon_follows_the_papers_schedule(log, fits):
    agent, seen = make("q-linear", update="paper"), []
    for start in range(0, 120, 10):
        seen.append(agent.epsilon)
        agent.tell(log[start : start + 10])
    assert seen == pytest.approx([1, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.1, 0.1])


def test_a_continued_run_regains_epsilon(fits):
    first, continued = make("q-linear"), make("q-linear", seed=1)
    continued.tell(search(first, accuracy, 20))
    assert continued.epsilon == first.epsilon == 0.5


def test_work_is_bounded_however_many_results_arrive(log, fits):
    agent = make("q-linear", window=100, offline=50)
    agent.tell(log * 30)
    assert len(fits) == 50
    agent.tell([Evaluation(each, 0.5) for each in agent.ask(100)])
    assert len(fits) == 50 + 16
    assert len(agent._update.buffer) == 100


def test_the_papers_update_bootstraps_all_but_the_last_action():
    """By hand: Q starts at 0, so only the last step has an error, and w += lr * error * features."""
    agent = make("q-linear", update="paper", lr=0.5)
    agent.tell([Evaluation(parse("conv(8) flatten lr(1e-3)"), 0.8)])
    actions = agent._actions.all
    q = agent._learner.score(agent._learner.blank)[1]
    assert q.tolist() == pytest.approx([0.5 * 0.8 * (row(each) @ row(1e-3) + 1) for each in actions])


def test_the_papers_target_is_the_discounted_best_legal_value(fits, monkeypatch):
    agent = make("q-linear", update="paper")
    values = {parse("conv(64)").layers[0]: 0.9, parse("dense(25)").layers[0]: 0.6, 1e-2: 0.4}
    q = np.array([values.get(action, 0.0) for action in agent._actions.all])
    monkeypatch.setattr(learner.ValueLearner, "score", lambda *_: (None, q))
    agent.tell([Evaluation(parse("conv(8) flatten lr(1e-3)"), 0.7)])
    assert [targets.item() for _, targets in fits] == pytest.approx([0.95 * 0.9, 0.95 * 0.6, 0.95 * 0.4, 0.7])


def test_a_repeat_gives_way_to_a_runner_up_in_few_tries(log, monkeypatch):
    agent, tries = make("q-mlp", epsilon=0, offline=300), []
    agent.tell(log)
    propose = agent.propose
    monkeypatch.setattr(agent, "propose", lambda: tries.append(1) or propose())
    found = agent.ask(200)
    assert len(tries) < 2 * len(found)
    assert mean(map(accuracy, found)) > 0.8 * accuracy(found[0]) > 0.2


def test_a_mutant_is_valued_as_if_the_agent_had_built_it(log):
    agent = make("q-lstm", offline=20)
    agent.tell(log)
    built = [agent._episode() for _ in range(5)]
    values = agent._update.values(agent._learner, [state.architecture for state, _ in built])
    assert values == pytest.approx([value for _, value in built], abs=1e-5)


@pytest.mark.parametrize(("update", "mutates"), [("replay", True), ("paper", False)])
def test_only_the_default_update_proposes_mutants_of_the_best(log, update, mutates):
    agent = make("q-linear", update=update, offline=100)
    agent.tell(log)
    parents = {agent.parent_of(each) for each in agent.ask(30)} - {None}
    best = sorted(log, key=lambda result: -result.fitness)[:4]
    assert bool(parents) == bool(parents & {result.architecture for result in best}) == mutates


def test_a_third_of_the_proposals_are_mutants_even_if_q_rejects_them_all(log, monkeypatch):
    agent = make("q-linear", offline=100)
    agent.tell(log)
    monkeypatch.setattr(agent._update, "values", lambda _, mutants: [-math.inf] * len(mutants))
    assert 20 <= sum(agent.parent_of(each) is not None for each in agent.ask(90)) <= 45


def test_nothing_compiles_as_networks_and_the_buffer_grow(log):
    agent = make("q-lstm", limits=Limits(layers=10), offline=1)
    agent.tell(log[:40])
    search(agent, accuracy, 1)
    compiled = learner._score._cache_size(), learner._fit._cache_size()
    search(agent, accuracy, 10, workers=3)
    assert (learner._score._cache_size(), learner._fit._cache_size()) == compiled


def test_jax_loads_late_and_for_the_cpu_alone():
    script = """
import os, sys
from benchmarks.agents.rewards import make
agent = make("q-lstm")
agent.ask(1)
assert "jax" not in sys.modules
import hpcnas.strategies.q_learning.learner, jax
assert jax.config.jax_platforms == "cpu" and "JAX_PLATFORMS" not in os.environ
"""
    environment = {name: value for name, value in os.environ.items() if name != "JAX_PLATFORMS"}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize("source", SPACES)
def test_the_best_of_another_space_lead_only_to_networks_of_this_one(source, space):
    agent = make("q-linear", space, offline=2, explore=1)
    agent.tell([*search(make("random", source), lambda _: 0.5, 3), Evaluation(parse("maxpool(64)"), 0.9)])
    found = agent.ask(10)
    assert len(found) == 10 and all(map(agent.space.admits, found))
