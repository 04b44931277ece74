"""The search strategies. Each has its own module and an ask-and-tell interface, and none uses MPI."""

from random import Random
from typing import Any

from hpcnas.errors import InputError
from hpcnas.spaces import Space
from hpcnas.spaces.loading import load_subclass
from hpcnas.strategies.strategy import Evaluation, Strategy

# By name, so that a strategy's libraries load only when it is chosen.
STRATEGIES = {
    "guided": "hpcnas.strategies.guided:Guided",
    "evolution": "hpcnas.strategies.evolution:Evolution",
    "evolution-sync": "hpcnas.strategies.evolution_sync:SynchronousEvolution",
    "q-linear": "hpcnas.strategies.q_learning:LinearAgent",
    "q-mlp": "hpcnas.strategies.q_learning:MlpAgent",
    "q-lstm": "hpcnas.strategies.q_learning:LstmAgent",
    "random": "hpcnas.strategies.random_search:RandomSearch",
}

__all__ = ["STRATEGIES", "Evaluation", "Strategy", "create", "resolve"]


def resolve(name: str) -> type[Strategy]:
    """Returns the class of a strategy. `name` is one of STRATEGIES, or a user's module:Class."""
    return load_subclass(STRATEGIES.get(name, name), Strategy, STRATEGIES)  # type: ignore[type-abstract]


def create(name: str, space: Space, random: Random, options: dict[str, Any] | None = None) -> Strategy:
    """Builds the strategy with this name. The `options` are checked, and go to its constructor."""
    from pydantic import ConfigDict, ValidationError, validate_call

    kind = resolve(name)
    strategy = object.__new__(kind)
    initialise = validate_call(config=ConfigDict(arbitrary_types_allowed=True))(kind.__init__)
    try:
        initialise(strategy, space, random, **(options or {}))
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{name}'s option {problem['loc'][0]} is wrong: {problem['msg'].lower()}") from None
    return strategy
