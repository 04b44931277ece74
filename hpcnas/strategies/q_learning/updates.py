"""The two ways to learn from results: the default one, and the paper's."""

from abc import ABC, abstractmethod
from collections import deque
from random import Random
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from hpcnas.architecture import Architecture
from hpcnas.strategies.q_learning.actions import Action, Actions
from hpcnas.strategies.q_learning.features import padded
from hpcnas.strategies.q_learning.rule import Rule
from hpcnas.strategies.strategy import Evaluation

if TYPE_CHECKING:
    from hpcnas.strategies.q_learning.learner import ValueLearner

_BATCH = 16
_BEST = 16
_PARENTS = 4
MUTANTS = 12  # that are valued for one proposal
_RANK_POWER = 16  # the power of a result's rank that is its reward
_SHORTEST_PADDING = 12  # leaves room for the logs of deeper searches


class Update(ABC):
    """Keeps the replay buffer: the latest results, up to a window."""

    rules: ClassVar[dict[str, Rule]]  # the default for each value function
    explore: ClassVar[int]  # the default number of results over which epsilon falls
    iterations_per_result: ClassVar[int]
    online_iterations: ClassVar[int]  # at most, for a batch of results: workers are waiting
    rollouts: ClassVar[int]  # networks that the agent builds, to propose the most promising

    def __init__(self, actions: Actions, rule: Rule, random: Random, window: int) -> None:
        self.actions, self.rule, self.random = actions, rule, random
        self.buffer: deque[Evaluation] = deque(maxlen=window)
        self.parents: list[Architecture] = []  # the best networks, if their mutants may be proposed
        self.length = max(actions.max_layers + 1, _SHORTEST_PADDING)

    def rows(self, episodes: list[list[Action]]) -> np.ndarray:
        """Describes episodes in the one shape that the learner's programs are compiled for."""
        return padded(episodes, self.length, self.actions.extra_features)

    def values(self, learner: ValueLearner, networks: list[Architecture]) -> list[float]:
        """Returns the Q-value of the last action of each of up to `MUTANTS` networks."""
        episodes = [*map(self.actions.of, networks), *[[]] * (MUTANTS - len(networks))]
        return learner.last_values(self.rows(episodes))[: len(networks)].tolist()

    @abstractmethod
    def rehearse(self, learner: ValueLearner) -> None:
        """Compiles what `train` will call, on empty episodes, which teach nothing."""

    @abstractmethod
    def train(self, learner: ValueLearner, fresh: int, iterations: int) -> None:
        """Fits the learner to the buffer for this many iterations. Its last `fresh` results are new."""


class ReplayUpdate(Update):
    """Fits batches of whole episodes to their own returns, which is TD(1).

    A reward reaches the first layer in one update, however deep the network. No target depends on the
    weights, and a bad result is only one of a batch, so it cannot derail the agent.
    """

    # At 0.01 the LSTM's sigmoid can saturate at 0 while nearly all rewards are bad, and never recover.
    rules: ClassVar = {"linear": Rule(0.01, 1.0), "mlp": Rule(0.01, 1.0), "lstm": Rule(0.003, 1.0)}
    explore = 40
    iterations_per_result = online_iterations = 16
    rollouts = 4

    def rehearse(self, learner: ValueLearner) -> None:
        learner.fit(self.rows([[]] * _BATCH), np.zeros((_BATCH, self.length)))
        self.values(learner, [])

    def train(self, learner: ValueLearner, fresh: int, iterations: int) -> None:
        rewards = _rewards_by_rank(np.array([result.fitness or 0.0 for result in self.buffer]))
        discounts = self.rule.discount ** np.arange(self.length)[::-1]
        best, everything = np.argsort(-rewards, kind="stable")[:_BEST].tolist(), range(len(rewards))
        leaders = (self.buffer[place] for place in best[:_PARENTS])
        self.parents = [result.architecture for result in leaders if result.fitness]
        for _ in range(iterations):
            # Good networks are rare, and new ones correct the agent's present mistakes.
            places = self.random.choices(best, k=_BATCH // 4)
            places += self.random.choices(everything[-max(fresh, _BATCH) :], k=_BATCH // 4)
            places += self.random.choices(everything, k=_BATCH // 2)
            episodes = [self.actions.of(self.buffer[place].architecture) for place in places]
            learner.fit(self.rows(episodes), np.outer(rewards[places], discounts))


class PaperUpdate(Update):
    """Walks along each new episode, with one gradient step an action towards r + discount max Q(s', a')."""

    rules: ClassVar = {
        "linear": Rule(1e-4, 0.95, adam=False),
        "mlp": Rule(0.01, 0.95),
        "lstm": Rule(0.01, 0.95),
    }
    explore = 100
    iterations_per_result, online_iterations = 1, 4
    rollouts = 1

    def rehearse(self, learner: ValueLearner) -> None:
        learner.score(learner.after(rows := self.rows([[]])))
        learner.fit(rows, np.zeros((1, 1), np.float32))

    def train(self, learner: ValueLearner, fresh: int, iterations: int) -> None:
        for evaluation in list(self.buffer)[-iterations:]:
            self._walk(learner, evaluation)

    def _walk(self, learner: ValueLearner, evaluation: Evaluation) -> None:
        episode, state = self.actions.of(evaluation.architecture), self.actions.start
        for taken, action in enumerate(episode, 1):
            if (following := self.actions.after(state, action)) is None:
                return  # it comes from another space or limit, and this one has no next actions for it
            state, rows = following, self.rows([episode[:taken]])
            target = evaluation.fitness or 0.0
            if taken < len(episode):
                q = learner.score(learner.after(rows))[1]
                best = self.actions.first_legal(state, np.argsort(-q))
                target = self.rule.discount * q[best[0]] if best else 0.0
            learner.fit(rows, np.full((1, 1), target, np.float32))


def _rewards_by_rank(fitnesses: np.ndarray) -> np.ndarray:
    """Returns rewards from 0 to 1 that tell the best results apart, however close their fitnesses are."""
    return ((1 + np.sort(fitnesses).searchsorted(fitnesses)) / len(fitnesses)) ** _RANK_POWER
