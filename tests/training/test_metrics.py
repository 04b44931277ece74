import numpy as np
import pytest

from hpcnas.training.metric_names import Precision
from hpcnas.training.metrics import score

LABELS = np.array([0, 0, 0, 0, 1, 1])
CHANCES = np.array([0.1, 0.2, 0.4, 0.7, 0.4, 0.9])  # of class 1


@pytest.mark.parametrize(
    ("metric", "expected"),
    [("accuracy", 4 / 6), ("balanced-accuracy", 0.625), ("macro-f1", 0.625), ("auc", 6.5 / 8)],
)
def test_each_metric_has_its_textbook_value(metric, expected):
    assert score(metric, LABELS, np.log([1 - CHANCES, CHANCES]).T) == pytest.approx(expected)


def test_a_class_that_is_always_answered_costs_f1_more_than_recall():
    logits = np.tile([1.0, 0, 0], (6, 1))  # the third class has no image, and is left out
    found = [score(metric, LABELS, logits) for metric in ("balanced-accuracy", "macro-f1", "auc")]
    assert found == pytest.approx([0.5, 0.4, 0.5])


def test_a_rare_class_makes_a_mean_over_classes_imprecise():
    assert Precision.of("accuracy", [990, 10]).images == 1000
    assert Precision.of("balanced-accuracy", [990, 10]).images == pytest.approx(39.6)
