"""Figures of the candidates. They show only fitness: a full training's accuracy is not on the same scale."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter
from numpy.typing import ArrayLike

from hpcnas.report import style
from hpcnas.report.facts import best_so_far
from hpcnas.runs.events import Trial
from hpcnas.runs.history import History
from hpcnas.runs.run import Run
from hpcnas.runs.tables import compared_for_front

_CROWD = 2000  # above this, points are smaller, and a PDF holds them as one image


def draw_progress(history: History) -> Figure:
    """Draws each candidate's fitness against time, with the best so far."""
    times, _, fitness, best = best_so_far(history)
    unit, label = style.time_unit(times[-1])
    figure = style.new_figure(2.6)
    axes = figure.subplots()
    _candidates(axes, times / unit, fitness)
    corners = np.append(np.flatnonzero(np.diff(best, prepend=-1)), -1)
    axes.step(times[corners] / unit, best[corners], where="post", color=style.BLUE, label="Best so far")
    axes.set_xlim(left=0)
    axes.set_xlabel(label)
    style.legend_above(figure, axes)
    return figure


def draw_pareto(run: Run, front: list[Trial], winner: Trial | None) -> Figure:
    """Draws the candidates' fitness against their cost, with the Pareto front."""
    is_timed = run.pareto_cost == "latency" and bool(run.history.findings.latencies_s)
    label = "Parameters" if run.pareto_cost == "params" else "Latency" if is_timed else "FLOPs"

    def points(trials: list[Trial]) -> tuple[list[float], list[float]]:
        known = [trial for trial in trials if run.size_of(trial) < math.inf]
        return [run.size_of(trial) for trial in known], [trial.score for trial in known]

    figure, candidates = style.new_figure(2.8), compared_for_front(run.history, run.info.settings["pareto"])
    axes = figure.subplots()
    _candidates(axes, *points(candidates))
    axes.step(*points(front), "o-", where="post", color=style.BLUE, label="Pareto front")
    # A finalist's own text may differ from its candidate's, by further augmentation.
    searched = run.history.succeeded("search")
    sources = [trial.architecture for trial in searched if winner and trial.trial == winner.search_trial]
    if origin := [trial for trial in candidates if trial.architecture in sources]:
        ring = {"markersize": 9, "markerfacecolor": "none", "markeredgewidth": 1.3}
        axes.plot(*points(origin), "o", color=style.RED, label="The winner, as a candidate", **ring)  # type: ignore[arg-type]
    axes.set(xscale="log", xlabel=label)
    low, high = axes.get_xlim()
    axes.xaxis.set_major_locator(
        LogLocator(subs=range(1, 10) if high / low < 5 else (1, 2, 5) if high / low < 2000 else (1,))
    )
    axes.xaxis.set_major_formatter(EngFormatter("s") if is_timed else EngFormatter(sep=""))
    axes.xaxis.set_minor_formatter(NullFormatter())
    style.legend_above(figure, axes)
    return figure


def _candidates(axes: Axes, x: ArrayLike, fitness: ArrayLike) -> None:
    crowded = np.size(x) > _CROWD
    (points,) = axes.plot(x, fitness, "o", color=style.GREY, markeredgewidth=0, label="Candidate")
    points.set(markersize=1.2 if crowded else 3.5, alpha=0.7, rasterized=crowded)
    style.percent_axis(axes, "Candidate fitness")
