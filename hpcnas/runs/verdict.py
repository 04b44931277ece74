"""Says whether the winner's lead over the baseline is more than noise."""

import math
import statistics
from collections import Counter, defaultdict

from hpcnas.runs.events import Trial
from hpcnas.runs.findings import PairedTest
from hpcnas.runs.history import History
from hpcnas.runs.ranking import best_first
from hpcnas.training.metric_names import Metric, Precision

_SIGMAS = 2
_SIGNIFICANT = 0.05
_EQUAL_COST = 1.25  # as a ratio


def verdict(history: History, metric: Metric) -> str | None:
    """Returns the verdict as a few sentences, or None if no baseline was trained and tested."""
    tests = {test.trial: test for test in history.succeeded("test")}
    numbers = {entry.trial for entry in history.finalists if entry.role == "baseline"}
    baselines = best_first(
        final for final in history.succeeded("final") if final.trial in numbers & tests.keys()
    )
    if not baselines or history.winner not in tests:
        return None
    if history.winner in numbers:
        return "No finalist finished with a better validation score, so the baseline is the saved model."
    if not winner_is_of_final_round(history):
        return "The winner is not from this final round, so it was not trained like the baseline."
    paired = history.findings.paired_test
    if paired and (paired.winner != history.winner or paired.baseline not in tests):
        paired = None
    winner, baseline = tests[history.winner], tests[paired.baseline if paired else baselines[0].trial]
    lead, of_seeds = winner.score - baseline.score, _variance_of_seeds(history)
    start = (
        f"The winner is {100 * abs(lead):.2f} points {'ahead of' if lead >= 0 else 'behind'} the baseline's "
        f"{baseline.score:.2%} on the test images."
    )
    if paired:
        judgement = _judge_paired(paired, of_seeds)
    else:  # the run is from a release that kept no predictions
        variance = sum(_variance_of_images(test, metric) + (of_seeds or 0) for test in (winner, baseline))
        noise = _SIGMAS * math.sqrt(variance)
        sources = (
            "the test images and the seeds"
            if of_seeds is not None
            else "the test images; seeds were not varied"
        )
        judgement = (
            f"That {'exceeds' if abs(lead) > noise else 'is within'} "
            f"the noise of {100 * noise:.2f} points (two sigma, from {sources})."
        )
    finals = history.finished("final")
    return f"{start} {judgement} {_costs(finals[winner.trial], finals[baseline.trial])}"


def winner_is_of_final_round(history: History) -> bool:
    """Says whether the winner was trained beside the baseline, so that the two can be compared."""
    winner = history.finished("final").get(history.winner) if history.winner is not None else None
    return bool(
        winner and (winner.is_fitted_head or winner.trial in (own.trial for own in history.finalists))
    )


def _judge_paired(test: PairedTest, of_seeds: float | None) -> str:
    """Says whether the lead is more than the choice of test images explains, and then that of seeds too."""
    p_value = "p < 0.001" if test.p_value < 0.001 else f"p = {test.p_value:.3f}"
    figures = f"paired test {p_value}"
    # One group has no spread to resample, and among a few the interval is too narrow to square with the test.
    is_nearly_significant, excludes_zero = test.p_value < 2 * _SIGNIFICANT, test.low > 0 or test.high < 0
    if is_nearly_significant or not excludes_zero:
        figures = f"95% interval {100 * test.low:+.2f} to {100 * test.high:+.2f} points, {figures}"
    if test.p_value >= _SIGNIFICANT:
        borderline = ", though only just" if is_nearly_significant and excludes_zero else ""
        return f"That is within the noise{borderline} ({figures})."
    if of_seeds is None:
        return f"That exceeds the noise of the test images ({figures}); seeds were not varied."
    noise = math.hypot((test.high - test.low) / 2, _SIGMAS * math.sqrt(2 * of_seeds))
    return (
        f"That {'exceeds' if abs(test.lead) > noise else 'is within'} the noise of {100 * noise:.2f} points "
        f"from the test images and the seeds together (from the images alone: {figures})."
    )


def _costs(winner: Trial, baseline: Trial) -> str:
    """Says whether the two cost the same to run and to train, without which the comparison is not fair."""
    size = baseline.flops / max(winner.flops, 1)
    training = _training_flops(baseline) / _training_flops(winner) if winner.epochs else size
    is_equal = all(1 / _EQUAL_COST <= ratio <= _EQUAL_COST for ratio in (size, training))
    return (
        f"Their costs {'are about equal' if is_equal else 'differ'}: the baseline has {size:.2f} times the "
        f"winner's FLOPs for an image, and {training:.2f} times in training."
    )


def _training_flops(final: Trial) -> float:
    """Returns the epochs times the FLOPs of one forward pass, without the second pass of `tta(2)`."""
    return final.epochs * max(final.flops, 1) / (2 if "tta(2)" in final.architecture else 1)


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
