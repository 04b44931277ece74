"""The interface between the search and its strategies."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from hpcnas.architecture import Architecture, Origin, parse
from hpcnas.errors import InputError
from hpcnas.spaces import Space

_ATTEMPTS = 20


class Evaluation(NamedTuple):
    architecture: Architecture
    fitness: float | None  # None if its training failed
    # How often its training has been continued; -1 for another run's result. Only equal rungs compare.
    rung: int = 0


class Strategy(ABC):
    """The base class of search strategies. A subclass implements `propose` and `learn`.

    `ask` filters out the proposals that are repeats, or that the search space does not admit.
    """

    stops_early = False  # whether the search uses successive halving: `learn` then sees higher rungs
    seeks_front = False  # set by --pareto: good networks of every size are wanted, not just the best

    def __init__(self, space: Space, random: Random) -> None:
        self.space, self.random = space, random
        self.seen: set[Architecture] = set()
        self.pending: set[Architecture] = set()
        self._origins: dict[Architecture, Origin] = {}

    @abstractmethod
    def propose(self) -> Architecture | str:
        """Returns a network worth training, or its text. It is asked again if that is not new or admitted."""

    @abstractmethod
    def learn(self, evaluations: Sequence[Evaluation]) -> None:
        """Takes results in the order of their arrival, including ones that it never proposed."""

    def warm_up(self) -> None:  # noqa: B027
        """Does slow imports and compiling. It is called while the first candidates train."""

    def ask(self, count: int) -> list[Architecture]:
        """Returns up to `count` new networks. Fewer means none for now, or none left in the space."""
        found: list[Architecture] = []
        while len(found) < count and (proposal := self._new()):
            # The copy forgets the mutants between it and its parent, which would otherwise stay in memory.
            architecture = Architecture(proposal.layers, proposal.learning)
            origin = proposal.origin
            while origin and origin.parent not in self.seen:
                origin = origin.earlier()
            if origin:
                self._origins[architecture] = origin
            self.expect(architecture)
            found.append(architecture)
        return found

    def origin_of(self, architecture: Architecture) -> Origin | None:
        """Returns the known network that a proposal was bred from, and which layers came from which."""
        return self._origins.get(architecture)

    def parent_of(self, architecture: Architecture) -> Architecture | None:
        """Returns the known network that a proposal was bred from, or None if it was drawn afresh."""
        origin = self.origin_of(architecture)
        return origin.parent if origin else None

    def expect(self, architecture: Architecture) -> None:
        """Notes that this network is in training."""
        self.seen.add(architecture)
        self.pending.add(architecture)

    def tell(self, evaluations: Sequence[Evaluation]) -> None:
        """Notes that these trainings have ended, and learns from them."""
        for evaluation in evaluations:
            self.seen.add(evaluation.architecture)
            self.pending.discard(evaluation.architecture)
        self.learn(evaluations)

    def mutated_until_new(self, architecture: Architecture) -> Architecture:
        """Mutates a network that was proposed before until it is new. It may give up, and return a repeat."""
        for _ in range(_ATTEMPTS):
            if architecture not in self.seen:
                break
            mutant = self.space.canonical(self.space.mutate(architecture, self.random))
            architecture = mutant if mutant in self.seen or self.space.admits(mutant) else architecture
        return architecture

    def _new(self) -> Architecture | None:
        """Returns a new network that the space admits, or None if it finds none.

        If the strategy keeps repeating itself, this falls back on mutation and then on random samples, so
        that no worker idles.
        """
        for attempt in range(50 * _ATTEMPTS):
            drawn = self._proposal() if attempt < 3 * _ATTEMPTS else self.space.sample(self.random)
            architecture = self.space.canonical(drawn)
            architecture = architecture if attempt < _ATTEMPTS else self.mutated_until_new(architecture)
            if architecture not in self.seen and self.space.admits(architecture):
                return architecture
        return None

    def _proposal(self) -> Architecture:
        proposal = self.propose()
        if not isinstance(proposal, Architecture | str):
            raise InputError(
                f"{type(self).__name__}.propose must return an architecture or its text, not {proposal!r}"
            )
        return parse(proposal) if isinstance(proposal, str) else proposal
