"""Random search, the baseline that every other strategy has to beat."""

from collections.abc import Sequence

from hpcnas.architecture import Architecture
from hpcnas.strategies.strategy import Evaluation, Strategy


class RandomSearch(Strategy):
    def propose(self) -> Architecture:
        """Draws a random network. A repeat is mutated, since late in a search most draws are repeats."""
        return self.mutated_until_new(self.space.sample(self.random))

    def learn(self, evaluations: Sequence[Evaluation]) -> None:
        """Ignores the results."""
