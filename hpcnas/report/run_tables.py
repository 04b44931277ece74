"""The tables in the report of one run."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any

from hpcnas.csv_text import printable
from hpcnas.model import metrics
from hpcnas.model.metrics import Score
from hpcnas.report import facts
from hpcnas.report.table import Column, Estimate, Table
from hpcnas.runs.events import Trial
from hpcnas.runs.history import History
from hpcnas.runs.run import Run
from hpcnas.runs.tables import summary_cells, with_latency
from hpcnas.training.metric_names import TITLES

_BY_CLASS = ("precision", "recall", "specificity", "f1", "auc")
_ARCHITECTURE = Column("architecture", "Architecture", "code")
_COSTS = (
    Column("params", "Parameters", "count"),
    Column("flops", "FLOPs", "count"),
    Column("latency_ms", "Latency (ms)", "short"),
)


def overall(scores: list[Score]) -> Table:
    """Returns a table of the metrics over all classes, with their intervals."""
    rows = (
        {"metric": metrics.TITLES[score.metric], "value": _estimate(score)}
        for score in scores
        if score.class_name is None
    )
    return Table.of([Column("metric", "Metric"), Column("value", "Value (95% interval)", "estimate")], rows)


def by_class(classes: list[facts.ClassScore], scores: list[Score]) -> Table:
    """Returns a table with a row for each class. Without `scores`, its only metric is the recall."""
    estimates = {(score.class_name, score.metric): _estimate(score) for score in scores}
    rows = (
        {"number": one.number, "class": one.name, "images": one.images}
        | {metric: estimates.get((printable(one.name), metric)) for metric in _BY_CLASS}
        | ({} if scores else {"recall": Estimate(one.recall)})
        for one in sorted(classes)
    )
    columns = [
        Column("number", "No.", "count"),
        Column("class", "Class"),
        Column("images", "Images", "count"),
    ]
    return Table.of([*columns, *(Column(name, metrics.TITLES[name], "estimate") for name in _BY_CLASS)], rows)


def mistakes(
    confusion: Sequence[tuple[int, int, int]], classes: list[facts.ClassScore], names: Sequence[str]
) -> Table:
    """Returns a table of the pairs of classes that were confused, the commonest first."""
    images = {one.number: one.images for one in classes}
    rows = (
        {"label": names[label], "predicted": names[answer], "images": count, "share": count / images[label]}
        for label, answer, count in sorted(confusion, key=lambda cell: -cell[2])
        if label != answer
    )
    columns = [
        Column("label", "True class"),
        Column("predicted", "Taken for"),
        Column("images", "Images", "count"),
    ]
    return Table.of([*columns, Column("share", "Share of the true class", "percent")], rows)


def trainings(run: Run) -> Table:
    """Returns a table of the winner, the ensemble and the other full trainings, in that order."""
    rows, measure = summary_cells(run.history), TITLES[run.info.metric]
    for row in rows:
        row["chosen"] = row.get("trial") == run.history.winner
        if row["role"] == "ensemble":
            row["architecture"] = f"trainings {row['members'].replace(' ', ', ')}"
        if row["status"] != "ok":
            row["role"] += f" ({row['status']})"
    columns = [
        *(
            Column("role", "Role"),
            Column("trial", "No.", "count"),
            _ARCHITECTURE,
            Column("seed", "Seed", "count"),
        ),
        *(*_COSTS, Column("epochs", "Epochs", "short")),
        Column("fitness", f"Validation {measure}", "percent"),
        Column("test_fitness", f"Test {measure}", "percent"),
    ]
    return Table.of(columns, sorted(rows, key=lambda row: (not row["chosen"], row["role"] != "ensemble")))


def candidates(trials: list[Trial], history: History) -> Table:
    """Returns a table of these candidates, with their costs and fitness."""
    columns = [Column("trial", "Trial", "count"), _ARCHITECTURE, *_COSTS, Column("epochs", "Epochs", "short")]
    rows = (with_latency(trial, history) for trial in trials)
    return Table.of([*columns, Column("fitness", "Fitness", "percent")], rows)


def ancestry(history: History, winner: Trial | None) -> Table:
    """Returns a table of the networks from which the winner was bred, the oldest first."""
    trials, line = history.finished("search"), list[Trial]()
    trial = trials.get(winner.search_trial) if winner and winner.search_trial is not None else None
    while trial and trial.continues is not None:
        trial = trials.get(trial.continues)
    while trial and len(line) < len(trials):
        line.insert(0, trial)
        trial = None if trial.parent is None else trials.get(trial.parent)

    def row(parent: Trial | None, child: Trial) -> dict[str, Any]:
        if not parent:
            return vars(child) | {"change": child.architecture}
        gain = None if None in (parent.fitness, child.fitness) else child.score - parent.score
        return vars(child) | {
            "change": "; ".join(_changes(parent.architecture, child.architecture)),
            "gain": gain,
        }

    columns = [Column("trial", "Trial", "count"), Column("change", "First network, then each change", "code")]
    columns += [
        *_COSTS[:2],
        Column("fitness", "Fitness", "percent"),
        Column("gain", "Gain (points)", "points"),
    ]
    return Table.of(columns, map(row, [None, *line], line, strict=False))


def _changes(before: str, after: str) -> Iterator[str]:
    old, new = facts.words_of(before), facts.words_of(after)
    for kind, *ends in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        taken, given = " ".join(old[slice(*ends[:2])]), " ".join(new[slice(*ends[2:])])
        if kind != "equal":
            yield {"insert": f"add {given}", "delete": f"remove {taken}"}.get(
                kind, f"{taken} becomes {given}"
            )


def _estimate(score: Score) -> Estimate:
    return Estimate(
        score.value,
        score.low,
        score.high,
        "{:.3f}" if score.metric == "log-loss" else "{:.1%}" if score.class_name else "{:.2%}",
    )
