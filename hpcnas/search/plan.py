"""The sizes that a run works with. They are journalled, so a continued run keeps them."""

from typing import NamedTuple

from hpcnas.architecture import Task
from hpcnas.runs.history import History
from hpcnas.search.settings import Settings
from hpcnas.spaces import SPACES, Choices, Limits, Space

LEAST_STEPS = 40  # of a candidate
PAPERS_SHARE = 0.4  # of the time, for a search whose networks the planner cannot size


class Plan(NamedTuple):
    max_flops: float | None
    search_steps: int  # on the first rung
    search_until_s: float | None
    final_epochs: float  # at most, if there is a time budget
    rungs: int = 1
    choices: dict[str, list] | None = None  # those that suit the data and the budget; the user's come first

    @classmethod
    def of(cls, history: History) -> "Plan":
        assert history.budget
        return cls(**history.budget["plan"])


def space_for(
    settings: Settings, task: Task, max_flops: float | None, choices: dict[str, list] | None = None
) -> Space:
    own = Choices(**{name: tuple(values) for name, values in ((choices or {}) | settings.choices).items()})
    return SPACES[str(settings.space)](task, Limits(settings.max_params, max_flops, settings.max_layers, own))
