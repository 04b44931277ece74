"""The asynchronous genetic algorithm of Vidnerová (ITAT 2018): one child is bred for each free worker."""

import heapq
from collections.abc import Iterable, Sequence
from random import Random
from typing import Annotated

from pydantic import Field, PositiveInt

from hpcnas.architecture import Architecture
from hpcnas.spaces import Space
from hpcnas.strategies.strategy import Evaluation, Strategy

Chance = Annotated[float, Field(ge=0, le=1)]


class Evolution(Strategy):
    def __init__(
        self,
        space: Space,
        random: Random,
        population: PositiveInt = 20,
        tournament: PositiveInt = 3,
        crossover: Chance = 0.6,
        mutation: Chance = 0.2,
    ) -> None:
        super().__init__(space, random)
        self.size, self.tournament, self.crossover, self.mutation = (
            population,
            tournament,
            crossover,
            mutation,
        )
        self.population: list[Evaluation] = []

    def propose(self) -> Architecture:
        """Breeds a child by tournament selection, crossover and mutation.

        It samples at random until half the population is evaluated. If a child is the same as its parent,
        `ask` calls this again.
        """
        if 2 * len(self.population) < self.size:
            return self.space.sample(self.random)
        child = self._select()
        if self.random.random() < self.crossover:
            child = self.space.crossover(child, self._select(), self.random)
        if self.random.random() < self.mutation:
            child = self.space.mutate(child, self.random)
        return child

    def learn(self, evaluations: Sequence[Evaluation]) -> None:
        """Adds the results to the population, and drops the least fit to keep its size."""
        self.population = fittest(self.size, [*self.population, *evaluations])

    def _select(self) -> Architecture:
        return fittest(1, self.random.choices(self.population, k=self.tournament))[0].architecture


def fittest(count: int, evaluations: Iterable[Evaluation]) -> list[Evaluation]:
    trained = (each for each in evaluations if each.fitness is not None)
    return heapq.nlargest(count, trained, key=lambda each: each.fitness or 0.0)
