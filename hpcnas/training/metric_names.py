"""Names the metrics that a run can be ranked by, and estimates how precise a score is. It needs no NumPy."""

import math
from collections.abc import Iterable
from typing import Literal, NamedTuple

Metric = Literal["accuracy", "balanced-accuracy", "macro-f1", "auc"]

TITLES: dict[Metric, str] = {
    "accuracy": "accuracy",
    "balanced-accuracy": "balanced accuracy",
    "macro-f1": "macro F1",
    "auc": "AUC",
}


def default_metric(imbalanced: bool) -> Metric:
    return "balanced-accuracy" if imbalanced else "accuracy"


class Precision(NamedTuple):
    """Estimates how much a score would vary on other images, by treating it as a binomial proportion."""

    images: float  # the effective sample size, at which plain accuracy would have the same variance

    @classmethod
    def of(cls, metric: Metric, class_counts: Iterable[int]) -> Precision:
        """Builds it from each class's count of images. Rare classes make a mean over classes imprecise."""
        counts = [int(count) for count in class_counts if count]
        if metric == "accuracy" or not counts:
            return cls(sum(counts))
        return cls(len(counts) ** 2 / sum(1 / count for count in counts))

    def variance(self, score: float) -> float:
        """Returns the variance of a score.

        It adds two right and two wrong predictions (Agresti and Coull, 1998), so that no score is certain.
        """
        share = (score * self.images + 2) / (self.images + 4)
        return share * (1 - share) / (self.images + 4)

    def is_ahead(self, score: float, other: float, standard_errors: float) -> bool:
        """Says whether `score` exceeds `other` by more than that many standard errors of their difference."""
        return score - other > standard_errors * math.sqrt(self.variance(score) + self.variance(other))
