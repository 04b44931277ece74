"""Compares one network of each family at the start of a search, before any other trial is promoted."""

from collections.abc import Iterable

from hpcnas.architecture import parse
from hpcnas.engine.successive_halving import SuccessiveHalving
from hpcnas.runs.events import Order, Trial
from hpcnas.runs.ranking import has_odds
from hpcnas.strategies import Strategy


class FamilyComparison:
    """Says what the comparison still needs.

    The first network is the reference. It is promoted to every rung that another network reaches, so that
    the two can be compared there.
    """

    def __init__(
        self, networks: list[str], strategy: Strategy, halving: SuccessiveHalving, lead: float
    ) -> None:
        """`lead` is the ratio of odds with which a rival earns a second rung."""
        self._lead = lead
        self.networks, self._strategy, self._halving = networks, strategy, halving
        self.top_rung = 0  # that any network has begun

    def not_begun(self) -> int:
        """Counts the networks that the strategy has yet to propose."""
        return sum(parse(network) not in self._strategy.seen for network in self.networks)

    def begin_no_more(self) -> None:
        """Leaves out the networks that have not begun, so that the time left goes to the second rung."""
        self.networks = [network for network in self.networks if parse(network) in self._strategy.seen]

    def is_on_first_rung(self, running: Iterable[Order]) -> bool:
        """Says whether promotions must wait, because some family has no result yet."""
        if self.top_rung or not self.networks:
            return False
        return bool(self.not_begun()) or any(order.architecture in self.networks for order in running)

    def is_half_done(self) -> bool:
        """Says whether another network has begun its second rung, and the reference has not."""
        reference = self._reference()
        return bool(self.top_rung and reference and not reference.rung)

    def to_promote(self) -> Trial | None:
        """Returns the reference if it lags behind, or else a rival that leads it on the first rung."""
        if not self.networks:
            return None
        reference = self._reference()
        if self.top_rung:
            return reference if reference and reference.rung < self.top_rung else None
        leader = next((leader for leader, _ in self._halving.leaders()), None)
        if leader and reference and not has_odds(leader.score, reference.score, self._lead):
            return None
        return None if leader is reference else leader

    def _reference(self) -> Trial | None:
        return self._halving.waiting(self.networks[0]) if self.networks else None
