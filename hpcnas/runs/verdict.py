"""Says whether the winner's lead over the baseline is more than noise."""

import math
import statistics
from collections import Counter, defaultdict

from hpcnas.runs.events import Trial
from hpcnas.runs.history import History
from hpcnas.runs.ranking import best_first
from hpcnas.training.metric_names import Metric, Precision

_SIGMAS = 2


def verdict(history: History, metric: Metric) -> str | None:
    """Returns the verdict as a sentence or two, or None if no baseline was trained and tested."""
    tests = {test.trial: test for test in history.succeeded("test")}
    numbers = {entry.trial for entry in history.finalists if entry.role == "baseline"}
    baselines = best_first(
        final for final in history.succeeded("final") if final.trial in numbers & tests.keys()
    )
    if not baselines or history.winner not in tests:
        return None
    if history.winner in numbers:
        return "No finalist finished with a better validation score, so the baseline is the saved model."
    if all(entry.trial != history.winner for entry in history.finalists):
        return "The winner is not from this final round, so it was not trained like the baseline."
    winner, baseline = tests[history.winner], tests[baselines[0].trial]
    lead, of_seeds = winner.score - baseline.score, _variance_of_seeds(history)
    variance = sum(_variance_of_images(test, metric) + (of_seeds or 0) for test in (winner, baseline))
    noise = _SIGMAS * math.sqrt(variance)
    sources = (
        "the test images and the seeds" if of_seeds is not None else "the test images; seeds were not varied"
    )
    return (
        f"The winner is {100 * abs(lead):.2f} points {'ahead of' if lead >= 0 else 'behind'} the baseline's "
        f"{baseline.score:.2%} on the test images. "
        f"That {'exceeds' if abs(lead) > noise else 'is within'} "
        f"the noise of {100 * noise:.2f} points (two sigma, from {sources})."
    )


def _variance_of_images(test: Trial, metric: Metric) -> float:
    images = Counter[int]()
    for label, _, count in test.confusion:
        images[label] += count
    return Precision.of(metric, images.values()).variance(test.score)


def _variance_of_seeds(history: History) -> float | None:
    """Estimates the variance between seeds from the networks that this round trained more than once."""
    scores, numbers = defaultdict(list), {entry.trial for entry in history.finalists}
    for final in history.succeeded("final"):
        if final.trial in numbers:
            scores[final.role, final.architecture].append(final.score)
    variances = [statistics.variance(repeats) for repeats in scores.values() if len(repeats) > 1]
    return statistics.mean(variances) if variances else None
