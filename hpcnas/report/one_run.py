"""The report of one run, finished or not."""

from contextlib import suppress
from functools import partial

from hpcnas.architecture import Task, parse
from hpcnas.errors import InputError
from hpcnas.report import facts, search_figures, timeline, winner_figures
from hpcnas.report.diagram import draw_network
from hpcnas.report.page import Drawings, page_files
from hpcnas.runs.ranking import best_first
from hpcnas.runs.run import Run
from hpcnas.runs.summary import remarks
from hpcnas.runs.tables import pareto_front, summary_rows, winner_of
from hpcnas.training.metric_names import TITLES


def report_files(run: Run) -> dict[str, bytes]:
    """Returns the page and its figures, by their paths in the report's folder."""
    history, data = run.history, run.info.data
    candidates, front = history.first_rung(), pareto_front(history)
    ranked = best_first(history.succeeded("search"))
    trainings, winner = summary_rows(history), winner_of(history)
    final = winner.final if winner else None
    confusion = winner.test.confusion if winner and winner.test else ()
    spans = timeline.spans_of(history)

    drawings: Drawings = {}
    if candidates:
        drawings["progress"] = partial(search_figures.draw_progress, history)
        drawings["pareto"] = partial(search_figures.draw_pareto, candidates, front, final)
    if shown := final or next(iter(ranked), None):
        with suppress(InputError):  # it has blocks of the user's own, and the command did not name them
            task = Task(data.shape, len(data.class_names))
            drawings["architecture"] = partial(draw_network, parse(shown.architecture), task)
    if final and final.curve:
        drawings["learning-curve"] = partial(winner_figures.draw_learning_curve, final.curve)
    if confusion:
        drawings["confusion"] = partial(winner_figures.draw_confusion, confusion, data.class_names)
    if spans:
        drawings["timeline"] = partial(timeline.draw_timeline, history, spans)

    tested = winner.test_accuracy if winner else None
    return page_files(
        "run.html",
        drawings,
        name=run.path.resolve().name,
        info=run.info,
        data=data,
        measure=TITLES[run.info.metric],
        history=history,
        candidates=candidates,
        longer=[trial for trial in ranked if trial.rung],
        remarks=remarks(run, winner) if winner else [],
        front=front,
        trainings=trainings,
        winner=winner,
        shown=shown,
        interval=None if tested is None else facts.wilson_interval(tested, data.test),
        seeds=facts.spread([row.test_fitness for row in trainings if row.role == "trained"]),
        classes=facts.class_scores(confusion, data.class_names),
        shares=timeline.shares(history, spans),
        failures=facts.failures(history),
    )
