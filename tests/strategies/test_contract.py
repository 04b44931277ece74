"""What every strategy promises, on every space."""

import zlib
from random import Random

import pytest

from benchmarks.agents.rewards import make, search
from hpcnas.architecture import parse
from hpcnas.errors import InputError
from hpcnas.spaces import SPACES, Limits
from hpcnas.strategies import STRATEGIES, Evaluation, Strategy

LIMITS = Limits(params=300_000, layers=8)
FOREIGN = [
    Evaluation(parse("conv(64,k=1,pad=valid,act=leaky_relu) avgpool(3) dense(7) lr(3e-3) wd(0.1)"), 0.9),
    Evaluation(parse("convbn(16,pool=2) " + "res " * 40 + "gap dropout(0.2)"), 0.8),
    Evaluation(parse("conv(8,k=99,pad=valid)"), None),
    Evaluation(parse("lr(1e-3)"), 0.3),
]


def arbitrary(architecture):
    """The same for the same network, and a failure for one in five."""
    number = zlib.crc32(str(architecture).encode()) % 100
    return number / 100 if number % 5 else None


def proposals(name, space, seed):
    strategy = make(name, space, seed, LIMITS)
    earlier = search(make("random", space, seed, LIMITS), arbitrary, 16)
    strategy.tell([])
    strategy.tell(earlier + FOREIGN)
    found = [each.architecture for each in search(strategy, arbitrary, 48, workers=8)]
    found += strategy.ask(4) + strategy.ask(4)  # with no results in between
    assert len({*found, *(each.architecture for each in earlier)}) == len(found) + len(earlier)
    assert all(strategy.space.admits(each) for each in found)
    assert all(parse(str(each)) == each for each in found)
    return found


@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize("name", STRATEGIES)
def test_proposals_are_new_admitted_and_repeatable(name, space):
    assert proposals(name, space, seed=1) == proposals(name, space, seed=1)


@pytest.mark.parametrize("name", ["guided", "evolution", "evolution-sync"])
def test_a_bred_proposal_names_its_parent_and_the_layers_that_it_kept(name):
    strategy = make(name)
    found = [evaluation.architecture for evaluation in search(strategy, arbitrary, 60, workers=4)]
    bred = [child for child in found if strategy.parent_of(child)]
    assert len(bred) >= 10 and not strategy.parent_of(found[0])
    for child in bred:
        parent, sources = strategy.origin_of(child)
        assert parent in strategy.seen and parent != child
        for layer, source in zip(child.layers, sources, strict=True):
            assert source is None or layer.word == parent.layers[source].word


def test_a_strategy_may_propose_text():
    class Widening(Strategy):
        def propose(self):
            return f"convbn({8 * (1 + len(self.seen))},pool=2) gap"

        def learn(self, evaluations):
            pass

    proposed = Widening(make("random", "default").space, Random(0)).ask(3)
    assert [architecture.layers[0].filters for architecture in proposed] == [8, 16, 24]


@pytest.mark.parametrize("name", STRATEGIES)
def test_another_seed_gives_other_proposals(name):
    assert make(name, seed=1).ask(3) != make(name, seed=2).ask(3)


@pytest.mark.parametrize("name", STRATEGIES)
def test_goes_on_after_nothing_but_failures(name):
    assert len(search(make(name), lambda _: None, 48, workers=16)) == 48


@pytest.mark.parametrize("name", STRATEGIES)
def test_an_unknown_option_is_refused(name):
    with pytest.raises(InputError, match="option colour"):
        make(name, colour="red")


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        ("evolution", "population", "0"),
        ("evolution-sync", "mutation", "1.5"),
        ("q-linear", "epsilon", "-1"),
        ("q-mlp", "lr", "nan"),
        ("q-lstm", "update", "best"),
        ("q-lstm", "window", "many"),
    ],
)
def test_a_bad_value_is_refused(name, option, value):
    with pytest.raises(InputError, match=f"option {option}"):
        make(name, **{option: value})


@pytest.mark.parametrize("name", ["annealing", "no_such_module:Strategy", "random:Random"])
def test_what_is_no_strategy_is_refused(name):
    with pytest.raises(InputError, match=name):
        make(name)
