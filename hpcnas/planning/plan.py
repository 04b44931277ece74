"""The result of planning. It is journalled, so a continued run keeps it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Plan:
    max_flops: float | None  # of a candidate
    search_steps: int  # of a candidate, on the first rung
    search_until_s: float | None  # on the run's clock
    final_epochs: float  # at most, if there is a time budget
    rungs: int = 1
    choices: dict[str, list] | None = None
    """The learning settings that suit the data and the budget. The user's own choices replace them."""
    expected_epochs: float | None = None  # of a finalist
    families: int = 0
    """How many starting networks are compared even after `search_until_s`, up to `families_until_s`."""
    families_until_s: float | None = None
