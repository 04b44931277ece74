"""Says how far one group of runs is ahead of another, and whether its seeds can tell."""

import math
from typing import NamedTuple

from hpcnas.report.facts import Spread

LEAST_SEEDS = 3  # in each group. With two, the spread itself is little more than a guess.
_POWER = 2.8  # standard errors that a lead needs for four tests in five to find it at 5%


class Difference(NamedTuple):
    """Gives one group's lead in mean score, and says in words whether it is significant."""

    lead: float
    low: float | None  # of its 95% interval
    high: float | None
    conclusion: str


def difference(first: Spread, second: Spread) -> Difference:
    """Compares the means of two groups by Welch's t interval, which lets their spreads differ."""
    from scipy.special import stdtrit

    lead, fewest = first.mean - second.mean, min(first.runs, second.runs)
    too_few = f"too few seeds to tell: each group needs {LEAST_SEEDS} or more"
    if first.std is None or second.std is None:
        return Difference(lead, None, None, too_few)
    parts = [(first.std**2 / first.runs, first.runs), (second.std**2 / second.runs, second.runs)]
    if not (variance := sum(part for part, _ in parts)):
        return Difference(lead, None, None, "the seeds' scores do not vary, so they give no interval")
    freedom = variance**2 / sum(part**2 / (runs - 1) for part, runs in parts)
    half = float(stdtrit(freedom, 0.975)) * math.sqrt(variance)
    if fewest < LEAST_SEEDS:
        conclusion = too_few
    elif abs(lead) > half:
        conclusion = "more than the seeds explain"
    else:
        needed = _POWER**2 * (first.std**2 + second.std**2) / lead**2 if lead else math.inf
        about = f"about {max(math.ceil(needed), fewest + 1)}" if needed <= 100 else "over 100"
        conclusion = f"too few seeds to tell: a lead this small needs {about} in each group"
    return Difference(lead, lead - half, lead + half, conclusion)
