"""An episode builds a network: its layers one by one, the output layer, and then the learning rate."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from hpcnas.architecture import Architecture, Learning
from hpcnas.architecture.blocks import Block
from hpcnas.architecture.network import MAX_LAYERS
from hpcnas.spaces.space import Prefix, Space

_DEPTH_WITHOUT_LIMIT = 12


@dataclass(frozen=True)
class Output:
    classes: int


Action = Block | Output | float  # a float is a learning rate


class State(NamedTuple):
    prefix: Prefix
    has_output: bool = False
    rate: float | None = None

    @property
    def architecture(self) -> Architecture:
        return Architecture(self.prefix.layers, Learning(lr=self.rate))


class Actions:
    """Lists an agent's actions in a search space, and says which of them are legal in a state."""

    def __init__(self, space: Space) -> None:
        self._space, self._output = space, Output(space.task.classes)
        self.all: tuple[Action, ...] = (*space.vocabulary, self._output, *space.learning_rates)
        self.extra_features = space.extra_features
        self.start = State(space.start)
        # A greedy agent may like one layer so much that only a limit stops it.
        self.max_layers = space.max_layers if space.max_layers < MAX_LAYERS else _DEPTH_WITHOUT_LIMIT

    def of(self, architecture: Architecture) -> list[Action]:
        """Returns the actions that build this network, which may come from any search space."""
        rate = architecture.learning.lr
        return [*architecture.layers, self._output, *([rate] if rate and self._space.learning_rates else [])]

    def is_final(self, state: State) -> bool:
        return state.has_output and (state.rate is not None or not self._space.learning_rates)

    def after(self, state: State, action: Action) -> State | None:
        """Returns the state that the action leads to, or None if the action is not legal in this state."""
        if isinstance(action, float):
            return state._replace(rate=action) if state.has_output else None
        if state.has_output:
            return None
        if isinstance(action, Output):
            return state._replace(has_output=True) if self._space.may_end(state.prefix) else None
        longer = self._space.extend(state.prefix, action)
        if longer is None:
            return None
        spare = self.max_layers - len(longer.layers) - 1
        return State(longer) if spare > 0 or (spare == 0 and self._space.may_end(longer)) else None

    def first_legal(self, state: State, preferences: Iterable[int]) -> tuple[int, State] | None:
        """Returns the first of these indices into `all` whose action is legal, and the state it leads to."""
        for place in preferences:
            if following := self.after(state, self.all[place]):
                return place, following
        return None
