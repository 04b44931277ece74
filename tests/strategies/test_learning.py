"""Each learning strategy against random search, on known rewards."""

from statistics import mean

import pytest

from benchmarks.agents.rewards import accuracy, make, search
from hpcnas.spaces import Limits


def late_mean(strategy, reward, trials):
    return mean(each.fitness for each in search(strategy, reward, trials, workers=2)[-40:])


@pytest.mark.parametrize("name", ["evolution", "evolution-sync", "q-linear", "q-mlp", "q-lstm"])
def test_clearly_beats_random(name):
    learnt, random = (
        mean(late_mean(make(each, seed=seed), accuracy, 120) for seed in range(2))
        for each in (name, "random")
    )
    assert random < 0.15
    assert learnt > random + 0.1


def test_offline_training_on_shallow_networks_starts_a_deeper_search():
    agent = make("q-lstm", limits=Limits(layers=10), offline=300)
    agent.tell(search(make("random", seed=1, limits=Limits(layers=6)), accuracy, 300))
    assert mean(map(accuracy, agent.ask(40))) > 0.25  # random search has about 0.12


def ordered(architecture):
    """The share of four places, after the first layer, that hold the kind of layer wanted there."""
    wanted = ["maxpool", "conv", "avgpool", "conv"]
    return sum(layer.word == word for layer, word in zip(architecture.layers[1:], wanted, strict=False)) / 4


def test_the_lstm_learns_an_order_of_layers_that_the_linear_agent_cannot():
    log = search(make("random", seed=1), ordered, 500)

    def built(name):
        agent = make(name, epsilon=0, offline=400)
        agent.tell(log)
        search(agent, ordered, 40, workers=2)
        return mean(ordered(agent._episode()[0].architecture) for _ in range(10))

    assert built("q-lstm") > 0.9
    assert built("q-linear") <= 0.75
