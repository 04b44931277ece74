"""The report of one run, finished or not."""

from contextlib import suppress
from functools import partial

from hpcnas.architecture import Task, parse
from hpcnas.csv_text import printable
from hpcnas.errors import InputError
from hpcnas.model.metrics import read_scores
from hpcnas.model.predictions import read_predictions
from hpcnas.report import curve_figures, facts, methods, run_tables, search_figures, timeline, winner_figures
from hpcnas.report.diagram import draw_network
from hpcnas.report.page import Drawings, page_files
from hpcnas.report.table import latex
from hpcnas.runs.ranking import best_first
from hpcnas.runs.run import IMAGES_PAGE, TEST_METRICS, TEST_PREDICTIONS, Run
from hpcnas.runs.summary import remarks
from hpcnas.runs.tables import ensemble_cells, seed_rows, winner_of
from hpcnas.training.metric_names import TITLES

_MOST_LONGEST = 30


def report_files(run: Run) -> dict[str, bytes]:
    """Returns the page, its figures and its tables, by their paths in the report's folder."""
    history, data = run.history, run.info.data
    candidates, front = history.first_rung(), run.front()
    ranked = best_first(history.succeeded("search"))
    winner = winner_of(history)
    final = winner.final if winner else None
    confusion = winner.test.confusion if winner and winner.test else ()
    scores = read_scores(run.path / TEST_METRICS) if confusion else []
    predictions = read_predictions(run.path / TEST_PREDICTIONS, data.class_names) if confusion else None
    classes = facts.class_scores(confusion, data.class_names)
    spans = timeline.spans_of(history)

    drawings: Drawings = {}
    if candidates:
        drawings["progress"] = partial(search_figures.draw_progress, history)
        drawings["pareto"] = partial(search_figures.draw_pareto, run, front, final)
    if shown := final or next(iter(ranked), None):
        with suppress(InputError):  # it has blocks of the user's own, and the command did not name them
            task = Task.of(data)
            drawings["architecture"] = partial(draw_network, parse(shown.architecture), task)
    if final and final.curve:
        drawings["learning-curve"] = partial(winner_figures.draw_learning_curve, final.curve)
    if confusion:
        drawings["confusion"] = partial(winner_figures.draw_confusion, confusion, data.class_names)
    if predictions:
        drawings["reliability"] = partial(curve_figures.draw_reliability, predictions)
        if len(classes) > 1:
            drawings["roc"] = partial(curve_figures.draw_roc, predictions)
            drawings["precision-recall"] = partial(curve_figures.draw_precision_recall, predictions)
    if spans:
        drawings["timeline"] = partial(timeline.draw_timeline, history, spans)

    tested = winner.test_accuracy if winner else None
    tables = {
        "metrics": run_tables.overall(scores),
        "classes": run_tables.by_class(classes, scores),
        "mistakes": run_tables.mistakes(confusion, classes, data.class_names),
        "trainings": run_tables.trainings(run),
        "front": run_tables.candidates(front[::-1], history),
        "longest": run_tables.candidates([trial for trial in ranked if trial.rung][:_MOST_LONGEST], history),
        "ancestry": run_tables.ancestry(history, final),
    }
    paragraph = methods.paragraph(run, final, bool(scores)) if final else ""
    texts = {"methods.txt": printable(paragraph), "methods.tex": latex(paragraph)}
    return {name: f"{text}\n".encode() for name, text in texts.items() if text} | page_files(
        "run.html",
        drawings,
        tables,
        methods=paragraph,
        command=methods.command(run.info),
        hours=facts.device_hours(history),
        ensemble=ensemble_cells(history),
        headline=next((score for score in scores if score[:2] == (run.info.metric, None)), None),
        has_images=(run.path / IMAGES_PAGE).is_file(),
        cost=run.pareto_cost,
        name=run.path.resolve().name,
        info=run.info,
        data=data,
        measure=TITLES[run.info.metric],
        history=history,
        candidates=candidates,
        remarks=remarks(run, winner) if winner else [],
        winner=winner,
        shown=shown,
        interval=None if tested is None else facts.wilson_interval(tested, data.test),
        seeds=facts.spread([row.test_fitness for row in seed_rows(history)]),
        classes=classes,
        shares=timeline.shares(history, spans),
        failures=facts.failures(history),
    )
