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
    """Estimates how much a score would vary on other images, by taking it for a share of right answers."""

    images: float  # as many as would give plain accuracy the same variance

    @classmethod
    def of(cls, metric: Metric, class_counts: Iterable[int]) -> Precision:
        """Takes each class's count of images. A mean over classes is as imprecise as its rare ones."""
        counts = [int(count) for count in class_counts if count]
        if metric == "accuracy" or not counts:
            return cls(sum(counts))
        return cls(len(counts) ** 2 / sum(1 / count for count in counts))

    def variance(self, score: float) -> float:
        """Adds two right and two wrong answers (Agresti and Coull, 1998), so that no score is certain."""
        share = (score * self.images + 2) / (self.images + 4)
        return share * (1 - share) / (self.images + 4)

    def is_ahead(self, score: float, other: float, standard_errors: float) -> bool:
        """Says whether `score` exceeds `other` by more than that many standard errors of their difference."""
        return score - other > standard_errors * math.sqrt(self.variance(score) + self.variance(other))
