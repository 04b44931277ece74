"""Whether the winner's lead over the baseline is more than noise."""

import math
import statistics
from collections import Counter, defaultdict

from hpcnas.runs.history import History, Record, best_first

_SIGMAS = 2


def verdict(history: History, balanced: bool) -> str | None:
    """None if no baseline was trained and tested."""
    tests = {each["trial"]: each for each in history.succeeded("test")}
    numbers = {entry["trial"] for entry in history.finalists if entry["role"] == "baseline"}
    baselines = best_first(
        [each for each in history.succeeded("final") if each["trial"] in numbers & tests.keys()]
    )
    if not baselines or history.winner not in tests:
        return None
    if history.winner in numbers:
        return "No finalist finished with a better validation score, so the baseline is the saved model."
    if all(entry["trial"] != history.winner for entry in history.finalists):
        return "The winner is that of an earlier budget, so it was not trained like this round's baseline."
    winner, baseline = tests[history.winner], tests[baselines[0]["trial"]]
    lead, of_seeds = winner["fitness"] - baseline["fitness"], _variance_of_seeds(history)
    variance = sum(_variance_of_images(each, balanced) + (of_seeds or 0) for each in (winner, baseline))
    noise = _SIGMAS * math.sqrt(variance)
    sources = (
        "the test images and the seeds" if of_seeds is not None else "the test images; seeds were not varied"
    )
    return (
        f"The winner is {100 * abs(lead):.2f} points {'ahead of' if lead >= 0 else 'behind'} the baseline's "
        f"{baseline['fitness']:.2%} on the test images. "
        f"That {'exceeds' if abs(lead) > noise else 'is within'} "
        f"the noise of {100 * noise:.2f} points (two sigma, from {sources})."
    )


def _variance_of_images(test: Record, balanced: bool) -> float:
    """Of the score on other test images. Two rights and two wrongs are added, so that none is certain."""
    images, right = Counter[int](), Counter[int]()
    for label, answer, count in test["confusion"]:
        group = label if balanced else 0
        images[group] += count
        right[group] += count if label == answer else 0
    shares = {group: (right[group] + 2) / (count + 4) for group, count in images.items()}
    return (
        sum(share * (1 - share) / (images[group] + 4) for group, share in shares.items()) / len(shares) ** 2
    )


def _variance_of_seeds(history: History) -> float | None:
    """Of the validation scores of those networks that this round trained more than once."""
    scores, numbers = defaultdict(list), {entry["trial"] for entry in history.finalists}
    for final in history.succeeded("final"):
        if final["trial"] in numbers:
            scores[final["role"], final["architecture"]].append(final["fitness"])
    variances = [statistics.variance(each) for each in scores.values() if len(each) > 1]
    return statistics.mean(variances) if variances else None
