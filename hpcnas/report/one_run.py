"""The report of one run, finished or not."""

from functools import partial
from pathlib import Path

from hpcnas.architecture import Task, parse
from hpcnas.report import facts, search_figures, timeline, winner_figures
from hpcnas.report.diagram import draw_network
from hpcnas.report.page import Drawings, write_page
from hpcnas.runs.folder import Run
from hpcnas.runs.history import best_first
from hpcnas.runs.tables import pareto_rows, summary_rows, winner_of
from hpcnas.runs.verdict import verdict


def write_run_report(run: Run, folder: Path) -> Path:
    history, data = run.history, run.about["data"]
    candidates, front = history.first_rung(), pareto_rows(history)
    ranked = best_first(history.succeeded("search"))
    trainings, winner = summary_rows(history), winner_of(history)
    confusion = history.finished("test").get(winner["trial"], {}).get("confusion", []) if winner else []
    spans = timeline.spans_of(history)

    drawings: Drawings = {}
    if candidates:
        drawings["progress"] = partial(search_figures.draw_progress, history)
        drawings["pareto"] = partial(search_figures.draw_pareto, candidates, front, winner)
    if shown := winner or next(iter(ranked), None):
        task = Task(tuple(data["shape"]), len(data["class_names"]))
        drawings["architecture"] = partial(draw_network, parse(shown["architecture"]), task)
    if winner and winner.get("curve"):
        drawings["learning-curve"] = partial(winner_figures.draw_learning_curve, winner["curve"])
    if confusion:
        drawings["confusion"] = partial(winner_figures.draw_confusion, confusion, data["class_names"])
    if spans:
        drawings["timeline"] = partial(timeline.draw_timeline, history, spans)

    tested = winner and winner["test_accuracy"]
    return write_page(
        "run.html",
        folder,
        drawings,
        name=run.path.resolve().name,
        about=run.about,
        data=data,
        history=history,
        candidates=candidates,
        longer=[each for each in ranked if each["rung"]],
        verdict=verdict(history, data["imbalanced"]),
        front=front,
        trainings=trainings,
        winner=winner,
        shown=shown,
        interval=facts.wilson_interval(tested, data["test"]) if isinstance(tested, float) else None,
        seeds=facts.spread([row["test_accuracy"] for row in trainings if row["role"] == "trained"]),
        classes=facts.class_scores(confusion, data["class_names"]),
        shares=timeline.shares(history, spans),
        failures=facts.failures(run),
    )
