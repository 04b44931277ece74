"""Figures with a colour for each group of runs."""

import textwrap
from itertools import cycle

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hpcnas.csv_text import printable
from hpcnas.report import facts, style
from hpcnas.runs.run import Run
from hpcnas.runs.tables import SummaryRow, seed_rows, winner_of
from hpcnas.training.metric_names import TITLES, Metric

Groups = dict[str, list[Run]]


def score_of(row: SummaryRow | None, metric: Metric) -> float | None:
    """Returns a training's test score in its run's own metric, or its accuracy, which every run has."""
    if not row:
        return None
    return row.test_accuracy if metric == "accuracy" else row.test_fitness


def seeds_scores(run: Run, metric: Metric) -> list[float]:
    """Returns a test score for each independent repeat in a run: a search's winner, or each trained seed."""
    repeats = seed_rows(run.history) or filter(None, [winner_of(run.history)])
    return [score for row in repeats if (score := score_of(row, metric)) is not None]


def band(curves: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Returns points on the x axis, and the lowest, median and highest of some step curves at each.

    It starts once every run has a result, and a run that has ended keeps its last value.
    """
    first, last = max(x[0] for x, _ in curves), max(x[-1] for x, _ in curves)
    rises = np.concatenate([x[np.diff(y, prepend=-1) > 0] for x, y in curves])
    places = np.unique(np.append(rises, last).clip(min=first))
    values = [y[np.searchsorted(x, places, "right") - 1] for x, y in curves]
    return places, np.quantile(values, [0, 0.5, 1], axis=0)


def draw_progress(groups: Groups) -> Figure:
    """Draws each group's best fitness so far, against time and against the number of candidates."""
    found = {
        label: [curve for run in runs if (curve := facts.best_so_far(run.history)).size]
        for label, runs in groups.items()
    }
    unit, time_label = style.time_unit(max(curve[0, -1] for curves in found.values() for curve in curves))
    columns = 3 if max(map(len, groups)) < 22 else 1
    figure = style.new_figure(2.7 + 0.17 * len(groups) / columns)
    by_time, by_count = figure.subplots(1, 2, sharey=True)
    for (label, curves), colour in zip(found.items(), cycle(style.SERIES)):
        for axes, row, scale in ((by_time, 0, unit), (by_count, 1, 1)) if curves else ():
            x, (low, median, high) = band([(curve[row] / scale, curve[3]) for curve in curves])
            axes.fill_between(x, low, high, step="post", color=colour, alpha=0.16, linewidth=0)
            name = f"{_short(label, 100)} (n={len(curves)})"
            axes.step(x, median, "o-", where="post", markevery=[-1], markersize=3, color=colour, label=name)
    style.percent_axis(by_time, "Best candidate fitness so far")
    by_time.set(xlabel=time_label, xlim=(0, None))
    by_count.set(xlabel="Candidates finished", xlim=(0, None))
    by_count.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    style.legend_above(figure, by_time, columns)
    return figure


def draw_test_scores(groups: Groups, metric: Metric) -> Figure:
    """Draws a row for each group, with a dot for each test score and a bar at their mean."""
    figure = style.new_figure(0.7 + 0.36 * len(groups))
    axes = figure.subplots()
    for row, (runs, colour) in enumerate(zip(groups.values(), cycle(style.SERIES))):
        if scores := [score for run in runs for score in seeds_scores(run, metric)]:
            # Spread a little, so that equal scores do not hide each other.
            rows = row + np.linspace(-0.25, 0.25, len(scores) + 2)[1:-1]
            axes.plot(scores, rows, "o", color=colour, alpha=0.75, markersize=5, markeredgewidth=0)
            axes.vlines(np.mean(scores), row - 0.32, row + 0.32, colour)
    axes.set_yticks(range(len(groups)), [textwrap.fill(_short(label, 72), 40) for label in groups])
    axes.set(xlabel=f"Test {TITLES[metric]} of the fully trained winner", ylim=(len(groups) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(style.percent_tick)
    return figure


def _short(label: str, letters: int) -> str:
    label = printable(label)
    return label if len(label) <= letters else label[: letters - 1] + "…"
