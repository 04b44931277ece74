"""How a value function's weights are fitted."""

from typing import NamedTuple


class Rule(NamedTuple):
    lr: float
    discount: float
    adam: bool = True  # or else plain gradient descent
