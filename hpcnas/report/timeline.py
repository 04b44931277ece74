"""What every worker was doing, and when."""

from collections import defaultdict
from typing import NamedTuple, get_args

import numpy as np
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from hpcnas.report import facts, style
from hpcnas.runs.events import Trial
from hpcnas.runs.history import History
from hpcnas.training.job import Purpose

_COLOURS = {
    "training": style.BLUE,
    "compiling": style.ORANGE,
    "failed": style.RED,
    "unfinished": style.SKY,
    "idle": style.PALE,
}
_MOMENTS = 1400  # the figure samples the run this often, so its cost does not grow with the trials
_MOST_ROWS = 512
_ROWS_WITH_GAPS = 48


class Span(NamedTuple):
    """Says what one slot of a worker did between two times."""

    rank: int
    slot: int  # a worker may train several networks at once
    state: str
    start: float
    end: float


def spans_of(history: History) -> list[Span]:
    """Returns what each slot did when. Scoring counts as training; an unfinished trial ends with its job."""
    orders = [order for purpose in get_args(Purpose) for order in history.begun(purpose)]
    held = [(order, rank) for order in orders for rank in (order.rank, *order.lenders)]
    spans: list[Span] = []
    busy_until: dict[int, list[float]] = defaultdict(list)  # of each slot, by rank
    alone: list[int] = []  # the places in `spans` of trials that had a whole device
    for order, rank in sorted(held, key=lambda pair: pair[0].started_s):
        start, first = order.started_s, len(spans)
        later_jobs = (job.at_s for job in history.jobs if job.at_s > start)
        end = order.finished_s if isinstance(order, Trial) else next(later_jobs, history.elapsed_s)
        slots = busy_until[rank]
        slot = next((slot for slot, until in enumerate(slots) if until <= start), len(slots))
        slots[slot : slot + 1] = [end]
        if isinstance(order, Trial) and order.status == "ok":
            compiled = min(start + order.compile_s, end)
            spans += [
                Span(rank, slot, "compiling", start, compiled),
                Span(rank, slot, "training", compiled, end),
            ]
        else:
            spans.append(Span(rank, slot, "failed" if isinstance(order, Trial) else "unfinished", start, end))
        alone += range(first, len(spans)) if order.purpose != "search" else ()
    others = range(1, _slots(spans)) if spans else ()
    return spans + [spans[place]._replace(slot=slot) for place in alone for slot in others]


def shares(history: History, spans: list[Span]) -> dict[str, float]:
    """Returns each state's share of the workers' time since the launch, for the states that occur."""
    if not spans:
        return {}
    seconds: dict[str, float] = defaultdict(float)
    for span in spans:
        seconds[span.state] += span.end - span.start
    held_s = sum(job.workers * job_s for job, job_s in facts.job_seconds(history))
    total = max(held_s * _slots(spans), sum(seconds.values()))
    seconds["idle"] = total - sum(seconds.values())
    return {state: seconds[state] / total for state in _COLOURS if seconds[state] > 0}


def draw_timeline(history: History, spans: list[Span]) -> Figure:
    """Draws a row for each slot of each worker, coloured by what it was doing."""
    states, workers, slots = list(_COLOURS), _workers(history, spans), _slots(spans)
    grid = np.full((workers * slots, _MOMENTS), states.index("idle"), np.uint8)
    for rank, slot, state, *times in spans:
        first, last = (round(time / history.elapsed_s * _MOMENTS) for time in times)
        grid[(rank - 1) * slots + slot, first:last] = states.index(state)
    rows = grid[:: -(-len(grid) // _MOST_ROWS)]

    unit, label = style.time_unit(history.elapsed_s)
    figure = style.new_figure(1 + min(0.16 * len(grid), 2.6))
    axes = figure.subplots()
    pixels = (255 * to_rgba_array(list(_COLOURS.values()))).astype(np.uint8)[rows]
    axes.imshow(
        pixels, aspect="auto", interpolation="none", extent=(0, history.elapsed_s / unit, workers + 0.5, 0.5)
    )
    if workers <= _ROWS_WITH_GAPS:
        axes.hlines(np.arange(1, workers) + 0.5, 0, history.elapsed_s / unit, "white", linewidth=1)
    if history.searched:
        axes.axvline(history.searched.at_s / unit, color=style.INK, linewidth=0.8, linestyle="--")
    axes.set(xlabel=label, ylabel="Worker", ylim=(workers + 0.5, 0.5))
    axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid(False)
    keys = [
        Patch(color=_COLOURS[state], label=f"{state.capitalize()} {share:.0%}")
        for state, share in shares(history, spans).items()
    ]
    figure.legend(handles=keys, loc="outside upper center", ncols=len(states))
    return figure


def _workers(history: History, spans: list[Span]) -> int:
    return max([*(job.workers for job in history.jobs), *(span.rank for span in spans)])


def _slots(spans: list[Span]) -> int:
    return 1 + max(span.slot for span in spans)
