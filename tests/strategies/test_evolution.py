from benchmarks.agents.rewards import make
from hpcnas.strategies import Evaluation

SPACE = "async-evolution"


def scored(architectures, fitnesses):
    return [Evaluation(*pair) for pair in zip(architectures, fitnesses, strict=True)]


def fitnesses(strategy):
    return sorted(each.fitness for each in strategy.population)


def test_the_worst_leave_and_failures_never_join():
    strategy = make("evolution", SPACE, population=3)
    strategy.tell(scored(strategy.ask(3), [0.5, None, 0.2]))
    assert fitnesses(strategy) == [0.2, 0.5]
    strategy.tell(scored(strategy.ask(3), [0.9, 0.1, 0.4]))
    assert fitnesses(strategy) == [0.4, 0.5, 0.9]


def test_random_until_half_the_population_is_evaluated():
    evolution, random = make("evolution", SPACE, crossover=0, mutation=0), make("random", SPACE)
    first = evolution.ask(10)
    assert first == random.ask(10)
    evolution.tell(scored(first[:9], [0.5] * 9))
    assert evolution.ask(5) == random.ask(5)
    evolution.tell(scored(first[9:], [0.5]))
    assert evolution.propose() in first  # without variation, a child is a copy of its parent


def test_asynchronous_evolution_never_waits():
    assert len(make("evolution", SPACE, population=4).ask(30)) == 30


def test_synchronous_evolution_waits_for_its_generation():
    strategy = make("evolution-sync", SPACE, population=4)
    generation = strategy.ask(10)
    assert len(generation) == 4
    strategy.tell(scored(generation[:3], [0.1, 0.9, 0.3]))
    assert strategy.ask(10) == []
    strategy.tell(scored(generation[3:], [None]))
    assert len(strategy.ask(10)) == 4


def test_a_generation_replaces_all_but_the_best_parent():
    strategy = make("evolution-sync", SPACE, population=4)
    strategy.tell(scored(strategy.ask(4), [0.6, 0.9, 0.7, 0.8]))
    strategy.tell(scored(strategy.ask(4), [0.1, 0.2, 0.3, 0.4]))
    assert fitnesses(strategy) == [0.2, 0.3, 0.4, 0.9]
