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
    longer_search_until_s: float | None = None  # if another family has led widely by `search_until_s`
    folds: int | None = None  # in which candidates are cross-validated, if the planner chose that
    finalists: int = 0  # that are trained even if they must take turns, since there is time to spare
    step_s: float = 0.0  # that the first starting network is expected to take
    most_gpus: int = 1  # that share a finalist's training

    @property
    def likely_epochs(self) -> float:
        """The epochs that a finalist is expected to get, or all that it may take if that is unknown."""
        return self.expected_epochs or self.final_epochs
