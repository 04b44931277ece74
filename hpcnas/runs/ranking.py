"""Orders trials by their validation scores."""

from collections import defaultdict
from collections.abc import Iterable

from hpcnas.runs.events import Trial
from hpcnas.training.metric_names import Precision

CLEARLY = 1.645  # standard errors: a lead this large arises by chance one time in twenty
_LEAST_SHARE = 1e-6  # keeps odds finite


def merit(trial: Trial) -> tuple[int, float, int, int]:
    """Returns a key that is lowest for the highest rung, then the fittest, the smallest and the earliest."""
    return -trial.rung, -trial.score, trial.flops, trial.trial


def best_first(trials: Iterable[Trial]) -> list[Trial]:
    """Sorts trials by their `merit`."""
    return sorted(trials, key=merit)


def longest_trainings(trials: Iterable[Trial]) -> list[Trial]:
    """Returns each network's trial on the highest rung that it has reached."""
    return [*{trial.architecture: trial for trial in sorted(trials, key=lambda trial: trial.rung)}.values()]


def best_candidates_first(trials: Iterable[Trial], precision: Precision) -> list[Trial]:
    """Ranks networks by their longest training.

    A higher rung ranks above a lower one, unless a network with less training scores clearly better.
    """
    latest = longest_trainings(trials)
    best_on_rung: dict[int, float] = {}
    for trial in latest:
        best_on_rung[trial.rung] = max(trial.score, best_on_rung.get(trial.rung, 0))

    def has_collapsed(trial: Trial) -> bool:
        below = max((score for rung, score in best_on_rung.items() if rung < trial.rung), default=0)
        return precision.is_ahead(below, trial.score, CLEARLY)

    return sorted(latest, key=lambda trial: (has_collapsed(trial), merit(trial)))


def has_odds(ours: float, theirs: float, ratio: float) -> bool:
    """Says whether our score's odds are at least `ratio` times theirs. Odds suit easy and hard data alike."""
    return _odds(ours) >= ratio * _odds(theirs)


def _odds(score: float) -> float:
    return max(score, _LEAST_SHARE) / max(1 - score, _LEAST_SHARE)


def wide_leaders(
    trials: Iterable[Trial], reference: str, margin: float, precision: Precision, rungs: int
) -> set[str]:
    """Returns the networks that are clearly ahead of the reference, with `margin` times its odds.

    Each is compared on the highest rung that both have finished. The reference itself counts, and so does a
    network that shares no rung with it. If the search has several `rungs`, a lead must have been seen on two,
    and must not shrink so fast that one more would end it.
    """
    scores: dict[str, dict[int, float]] = defaultdict(dict)
    for trial in trials:
        scores[trial.architecture][trial.rung] = trial.score
    references = scores[reference]

    def leads(own: dict[int, float]) -> bool:
        if not (shared := sorted(own.keys() & references.keys())):
            return True
        ratios = [_odds(own[rung]) / _odds(references[rung]) for rung in shared[-2:]]
        lasts = len(ratios) >= min(rungs, 2) and ratios[-1] ** 2 >= ratios[0]
        return (
            ratios[-1] >= margin
            and lasts
            and precision.is_ahead(own[shared[-1]], references[shared[-1]], CLEARLY)
        )

    return {reference, *(network for network, own in scores.items() if leads(own))}
