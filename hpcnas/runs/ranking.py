"""Orders trials by their validation scores."""

from collections.abc import Iterable

from hpcnas.runs.events import Trial
from hpcnas.training.metric_names import Precision

CLEARLY = 1.645  # standard errors: a lead this large arises by chance one time in twenty


def merit(trial: Trial) -> tuple[int, float, int, int]:
    """Returns a key that is lowest for the highest rung, then the fittest, the smallest and the earliest."""
    return -trial.rung, -trial.score, trial.flops, trial.trial


def best_first(trials: Iterable[Trial]) -> list[Trial]:
    return sorted(trials, key=merit)


def best_candidates_first(trials: Iterable[Trial], precision: Precision) -> list[Trial]:
    """Ranks networks by their longest training.

    A higher rung ranks above a lower one, unless a network with less training scores clearly better.
    """
    latest = {trial.architecture: trial for trial in sorted(trials, key=lambda trial: trial.rung)}.values()
    best_on_rung: dict[int, float] = {}
    for trial in latest:
        best_on_rung[trial.rung] = max(trial.score, best_on_rung.get(trial.rung, 0))

    def has_collapsed(trial: Trial) -> bool:
        below = max((score for rung, score in best_on_rung.items() if rung < trial.rung), default=0)
        return precision.is_ahead(below, trial.score, CLEARLY)

    return sorted(latest, key=lambda trial: (has_collapsed(trial), merit(trial)))


def leads(trials: list[Trial], network: str, reference: str, margin: float, precision: Precision) -> bool:
    """Says whether a network is clearly ahead of another, and has `margin` times its odds of being right.

    The two are compared on the highest rung that both have finished. With none, the network leads.
    """
    ours, theirs = (
        {trial.rung: trial.score for trial in trials if trial.architecture == text}
        for text in (network, reference)
    )
    if (rung := max(ours.keys() & theirs.keys(), default=None)) is None:
        return True
    has_margin = ours[rung] * (1 - theirs[rung]) >= margin * theirs[rung] * (1 - ours[rung])
    return has_margin and precision.is_ahead(ours[rung], theirs[rung], CLEARLY)
