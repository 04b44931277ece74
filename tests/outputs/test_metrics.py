"""Metrics, intervals, the paired test, calibration and ensemble selection, on made-up probabilities."""

import csv
import io

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from hpcnas.model import ensembling
from hpcnas.model.calibration import fit_temperature
from hpcnas.model.metrics import measure, read_scores, scores_csv
from hpcnas.model.predictions import Predictions, read_predictions
from hpcnas.model.resampling import compare
from hpcnas.training.metrics import softmax


def calibrated(seed, images, classes, spread=2.0):
    """Returns logits, and labels that are drawn with just the probabilities that the logits give."""
    random = np.random.default_rng(seed)
    logits = random.normal(0, spread, (images, classes)).astype(np.float32)
    return logits, (logits + random.gumbel(size=logits.shape)).argmax(1)


def predictions(logits, labels, groups=None, names=None):
    names = names or [f"class {number}" for number in range(logits.shape[1])]
    return Predictions(range(len(labels)), labels, softmax(logits), names, groups)


def overall(answers):
    return {score.metric: score for score in measure(answers) if score.class_name is None}


def recomputed(text):
    """Works every metric out from the text of predictions.csv, by (metric, class)."""
    heading, *rows = csv.reader(io.StringIO(text))
    names = [column.removeprefix("p_") for column in heading[3:]]
    labels, answers = (np.array([names.index(row[column]) for row in rows]) for column in (1, 2))
    shares = np.array([row[3:] for row in rows], float)
    present, confidences, found = np.unique(labels), shares.max(1), {}
    for label in present:
        own, said = labels == label, answers == label
        found |= {
            ("precision", names[label]): own[said].mean() if said.any() else None,
            ("recall", names[label]): said[own].mean(),
            ("specificity", names[label]): (~said[~own]).mean(),
            ("f1", names[label]): metrics.f1_score(own, said),
            ("auc", names[label]): metrics.roc_auc_score(own, shares[:, label]),
        }
    bins = np.minimum(confidences * 15, 14).astype(int)
    gaps = [(labels == answers)[bins == one].sum() - confidences[bins == one].sum() for one in set(bins)]
    means = {"balanced-accuracy": "recall", "macro-f1": "f1", "auc": "auc"}
    whole = {
        name: np.mean([found[own, names[label]] for label in present]) for name, own in means.items()
    } | {
        "accuracy": (labels == answers).mean(),
        "log-loss": -np.log(shares[np.arange(len(labels)), labels]).mean(),
        "calibration-error": np.abs(gaps).sum() / len(labels),
        "mean-confidence": confidences.mean(),
    }
    if len(names) >= 10:
        whole["top-5-accuracy"] = (np.argsort(-shares)[:, :5] == labels[:, None]).any(1).mean()
    return found | {(name, ""): value for name, value in whole.items()}


def check_against_predictions(metrics_text, predictions_text):
    expected, rows = recomputed(predictions_text), list(csv.DictReader(io.StringIO(metrics_text)))
    written = {(row["metric"], row["class"]): float(row["value"]) if row["value"] else None for row in rows}
    assert written == pytest.approx(expected, abs=2e-5)
    assert all(float(row["low"]) <= float(row["value"]) <= float(row["high"]) for row in rows if row["low"])
    assert all(
        row["low"] for row in rows if row["value"] and row["images"] != "1" and row["metric"] != "precision"
    )


@pytest.mark.parametrize(("images", "classes", "spread"), [(300, 2, 2), (200, 4, 12), (40, 25, 2)])
def test_every_metric_follows_from_the_predictions_file(images, classes, spread):
    logits, labels = calibrated(classes, images, classes, spread)
    answers = predictions(logits, np.append(labels[:-1], logits[-1].argmin()))
    check_against_predictions(scores_csv(measure(answers)).decode(), answers.to_csv().decode())


def test_intervals_are_those_of_a_plain_bootstrap():
    logits, labels = calibrated(0, 400, 3)
    shares, random = softmax(logits), np.random.default_rng(1)
    samples = random.integers(0, 400, (300, 400))

    def auc(labels, shares):
        pairs = ((shares[labels == one, one], shares[labels != one, one]) for one in range(3))
        return np.mean([(own[:, None] > others).mean() for own, others in pairs])

    plain = {
        "accuracy": lambda labels, shares: (shares.argmax(1) == labels).mean(),
        "macro-f1": lambda labels, shares: metrics.f1_score(labels, shares.argmax(1), average="macro"),
        "auc": auc,
    }
    scores = overall(predictions(logits, labels))
    for name, metric in plain.items():
        low, high = np.quantile([metric(labels[rows], shares[rows]) for rows in samples], [0.025, 0.975])
        assert scores[name][3:5] == pytest.approx((low, high), abs=0.12 * (high - low))


def test_repeating_images_within_groups_does_not_narrow_the_intervals():
    logits, labels = calibrated(0, 150, 3)
    groups = np.repeat(np.arange(150), 9)
    alone, grouped, ungrouped = (
        overall(answers)["accuracy"]
        for answers in (
            predictions(logits, labels),
            predictions(logits[groups], labels[groups], groups),
            predictions(logits[groups], labels[groups]),
        )
    )
    assert grouped[2:5] == pytest.approx(alone[2:5], abs=1e-6)
    assert ungrouped.high - ungrouped.low == pytest.approx((alone.high - alone.low) / 3, rel=0.15)


def test_a_flawless_score_on_few_images_is_not_certain():
    labels = np.arange(10) % 2
    score = overall(predictions(5 * np.eye(2)[labels], labels))["accuracy"]
    assert (score.value, score.low, score.high) == pytest.approx(
        (1, stats.binomtest(10, 10).proportion_ci().low, 1)
    )


def test_a_rare_class_without_errors_leaves_a_mean_over_classes_uncertain():
    labels = np.arange(1000) < 5
    answers, bound = labels.copy(), stats.binomtest(5, 5).proportion_ci().low
    flawless = overall(predictions(np.eye(2)[1 * answers], 1 * labels))
    assert flawless["balanced-accuracy"].low == pytest.approx((1 + bound) / 2)
    assert flawless["auc"].low == pytest.approx(bound) and flawless["accuracy"].low > 0.99
    answers[-50:] = True
    assert overall(predictions(np.eye(2)[1 * answers], 1 * labels))["balanced-accuracy"].low < 0.75


def test_a_class_rests_on_its_own_groups_and_not_on_its_images():
    groups = np.arange(600) // 20
    labels = np.digitize(groups, [3, 4])  # three groups, one group, and the rest
    answers = np.where(np.arange(600) == 60, 2, labels)
    found = measure(predictions(np.eye(3)[answers], labels, groups))
    three, one, _ = (score for score in found if score.metric == "recall")
    assert three.low == pytest.approx(stats.binomtest(3, 3).proportion_ci().low)
    assert (one.value, one.low) == (0.95, None)


def test_one_class_or_one_group_leaves_undefined_what_it_must():
    logits, _ = calibrated(0, 20, 3)
    scores = overall(predictions(logits, np.zeros(20, int), np.zeros(20, int)))
    assert scores["auc"].value is None and scores["accuracy"].value and scores["accuracy"].low is None


@pytest.mark.parametrize(("only_ours", "only_theirs"), [(4, 0), (14, 4), (30, 30), (0, 25)])
def test_the_paired_test_of_accuracy_is_mcnemars(only_ours, only_theirs):
    labels = np.arange(1000) % 2
    wrong = np.zeros((2, 1000), int)
    wrong[:, 800:], wrong[1, :only_ours], wrong[0, 100 : 100 + only_theirs] = 1, 1, 1
    low, high, p_value = compare(*(predictions(np.eye(2)[labels ^ own], labels) for own in wrong), "accuracy")
    assert p_value == pytest.approx(stats.binomtest(only_ours, only_ours + only_theirs).pvalue, abs=0.02)
    assert low < (only_ours - only_theirs) / 1000 < high < low + 0.04


@pytest.mark.parametrize("metric", ["balanced-accuracy", "macro-f1", "auc"])
def test_the_paired_test_tells_a_worse_model_from_an_equal_one(metric):
    logits, labels = calibrated(0, 500, 3)
    noise = np.random.default_rng(1).normal(size=(3, *logits.shape))
    ours, equal, worse = (
        predictions(logits + size * own, labels) for size, own in zip((1, 1, 3), noise, strict=True)
    )
    assert compare(ours, equal, metric).p_value > 0.05
    assert compare(ours, worse, metric).p_value < 0.01 and compare(ours, worse, metric).low > 0


def test_names_come_back_from_the_files_and_stay_text(tmp_path):
    names = ["=1+1", "-1", 'a,"b"\nc', "猫"]
    answers = predictions(*calibrated(0, 30, 4), names=names)
    (tmp_path / "p.csv").write_bytes(answers.to_csv())
    (tmp_path / "m.csv").write_bytes(scores_csv(measure(answers)))
    read = read_predictions(tmp_path / "p.csv", names)
    assert read.labels.tolist() == answers.labels.tolist()
    np.testing.assert_allclose(read.probabilities, answers.probabilities, rtol=1e-6)
    assert {score.class_name for score in read_scores(tmp_path / "m.csv")} == {None, *names}
    assert not any(b",=" in (tmp_path / name).read_bytes() for name in ("p.csv", "m.csv"))
    assert read_predictions(tmp_path / "p.csv", names[::-1]) is None


@pytest.mark.parametrize("temperature", [0.1, 0.7, 3])
@pytest.mark.parametrize("classes", [2, 50])
def test_many_images_find_the_temperature_whatever_the_prior(temperature, classes):
    logits, labels = calibrated(0, 4000, classes)
    assert fit_temperature(logits * temperature, labels, smoothed=True) == pytest.approx(temperature, rel=0.1)


@pytest.mark.parametrize("images", [1, 5, 12])
def test_a_few_lucky_images_do_not_make_a_network_certain(images):
    logits, labels = calibrated(0, 4000, 4)
    lucky = np.flatnonzero(logits.argmax(1) == labels)[:images]
    temperature = fit_temperature(logits[lucky], labels[lucky], smoothed=False)
    assert 0 < softmax(logits / temperature).max(1).mean() - (logits.argmax(1) == labels).mean() < 0.06


def test_selection_joins_networks_that_err_apart_and_leaves_out_a_useless_one():
    logits, labels = calibrated(0, 2000, 5)
    noise = np.random.default_rng(1).normal(0, 1.5, (4, *logits.shape))
    shares = ensembling.select(
        np.stack([*(logits + noise[:3]), 2 * noise[3] - logits]), labels, balanced=False
    )
    assert shares.sum() == pytest.approx(1) and shares[3] == 0 and shares[:3].min() > 0.2
    assert ensembling.select(np.stack([logits, logits]), labels, balanced=True).tolist() == [1, 0]
