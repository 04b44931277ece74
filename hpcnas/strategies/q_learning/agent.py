"""The agent that all three value functions share: it builds networks epsilon-greedily."""

import math
from collections.abc import Sequence
from functools import cached_property
from random import Random
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveInt

from hpcnas.architecture import Architecture
from hpcnas.spaces import Space
from hpcnas.strategies.q_learning.actions import Actions, State
from hpcnas.strategies.q_learning.features import row
from hpcnas.strategies.q_learning.updates import MUTANTS, PaperUpdate, ReplayUpdate
from hpcnas.strategies.strategy import Evaluation, Strategy

if TYPE_CHECKING:
    from hpcnas.strategies.q_learning.learner import ValueLearner

Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0, le=1)]

_MUTATION_TRIES = 4 * MUTANTS
_FURTHER_MUTATION = 0.5  # the chance that another follows
# Q favours the mutants that change least, so this share of the proposals is a mutant that it has not chosen.
_RANDOM_MUTANT_SHARE = 1 / 3
_LEAST_NOISE, _MOST_NOISE = 1e-3, 10.0


class Agent(Strategy):
    value_function: ClassVar[str]

    def __init__(
        self,
        space: Space,
        random: Random,
        update: Literal["replay", "paper"] = "replay",
        epsilon: Share = 0.1,
        explore: PositiveInt | None = None,
        lr: Positive | None = None,
        discount: Positive | None = None,
        window: PositiveInt = 10_000,
        offline: PositiveInt = 1000,
    ) -> None:
        super().__init__(space, random)
        self._actions = Actions(space)
        kind = PaperUpdate if update == "paper" else ReplayUpdate
        usual = kind.rules[self.value_function]
        rule = usual._replace(lr=lr or usual.lr, discount=discount or usual.discount)
        self._update = kind(self._actions, rule, random, window)
        self._least_epsilon, self._explore, self._offline = epsilon, explore or kind.explore, offline
        self._numbers = np.random.default_rng(random.getrandbits(64))
        self._results, self._noise, self._is_offline = 0, 0.0, True
        self._rollouts = kind.rollouts

    @property
    def epsilon(self) -> float:
        """Returns the chance of a random action, which falls from 1 in steps of 0.1.

        It depends only on the number of results, so a continued run gets the same value again.
        """
        return max(self._least_epsilon, 1 - 10 * self._results // self._explore / 10)

    @cached_property
    def _learner(self) -> ValueLearner:
        """Builds the learner at its first use, so that the first proposals need not wait for JAX."""
        from hpcnas.strategies.q_learning.learner import ValueLearner

        rows = np.stack([row(action, self._actions.extra_features) for action in self._actions.all])
        return ValueLearner(self.value_function, self._update.rule, rows, self.random.getrandbits(32))

    def warm_up(self) -> None:
        self._learner.score(self._learner.blank)
        self._update.rehearse(self._learner)

    def ask(self, count: int) -> list[Architecture]:
        """Divides the rollouts among the proposals, so that many workers wait no longer than one."""
        self._rollouts = max(self._update.rollouts // max(count, 1), 1)
        return super().ask(count)

    def propose(self) -> Architecture:
        """Returns the rollout or mutant with the highest Q-value, or sometimes a random mutant."""
        if self.epsilon == 1:
            return self.space.sample(self.random)
        mutants = self._mutants()
        if mutants and self.random.random() < _RANDOM_MUTANT_SHARE:
            return mutants[0]
        valued = [self._rollout() for _ in range(self._rollouts)]
        if mutants:
            valued += zip(mutants, self._update.values(self._learner, mutants), strict=True)
        return max(valued, key=lambda pair: pair[1])[0]

    def tell(self, evaluations: Sequence[Evaluation]) -> None:
        """Learns from the results, and for longer if no worker waits, as in a warm start or continued run."""
        self._is_offline = not any(result.architecture in self.pending for result in evaluations)
        super().tell(evaluations)

    def learn(self, evaluations: Sequence[Evaluation]) -> None:
        if not evaluations:
            return
        self._results += len(evaluations)
        self._update.buffer.extend(evaluations)
        wanted = self._update.iterations_per_result * len(evaluations)
        allowed = self._offline if self._is_offline else self._update.online_iterations
        self._update.train(self._learner, len(evaluations), min(wanted, allowed))

    def _mutants(self) -> list[Architecture]:
        """Returns new mutants of the best networks.

        Rollouts keep to a first action once it has been followed by good ones, since other first actions are
        known only with random ones after them. A mutant tries another, and keeps the good ones that follow.
        """
        found: list[Architecture] = []
        for _ in range(_MUTATION_TRIES if self._update.parents else 0):
            mutant = self.space.mutate(self.random.choice(self._update.parents), self.random)
            while self.random.random() < _FURTHER_MUTATION:
                mutant = self.space.mutate(mutant, self.random)
            mutant = self.space.canonical(mutant)
            is_shallow = len(mutant.layers) < self._actions.max_layers
            if is_shallow and mutant not in self.seen and self.space.admits(mutant):
                found.append(mutant)
            if len(found) == MUTANTS:
                break
        return found

    def _rollout(self) -> tuple[Architecture, float]:
        """Builds a network and returns it with its value, or minus infinity for a repeat or dead end."""
        state, value = self._episode()
        finished = self._actions.is_final(state)
        if not finished:  # a dead end under the limits, to be learnt from like a failure
            self._update.buffer.append(Evaluation(state.architecture, None))
        # Noise on Q turns a repeat into one of the runners-up. It settles where one try in four is a repeat.
        if finished and self.space.canonical(state.architecture) not in self.seen:
            self._noise *= 0.8
            return state.architecture, value
        self._noise = min(max(2 * self._noise, _LEAST_NOISE), _MOST_NOISE)
        return state.architecture, -math.inf

    def _episode(self) -> tuple[State, float]:
        """Takes actions until none is left, and returns the last state with the last action's Q-value."""
        state, memory, value = self._actions.start, self._learner.blank, 0.0
        while not self._actions.is_final(state):
            memories, q = self._learner.score(memory)
            noise = self._numbers.gumbel(size=len(q))
            preference = noise if self.random.random() < self.epsilon else q + self._noise * noise
            if (choice := self._actions.first_legal(state, np.argsort(-preference))) is None:
                break
            place, state = choice
            memory, value = self._learner.pick(memories, place), float(q[place])
        return state, value


class LinearAgent(Agent):
    value_function = "linear"


class MlpAgent(Agent):
    value_function = "mlp"


class LstmAgent(Agent):
    value_function = "lstm"
