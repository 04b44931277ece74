"""Draws the race: python -m benchmarks.race.plot FILE.csv FILE.png"""

import argparse
from collections import defaultdict
from pathlib import Path
from statistics import mean

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.results_file import read_rows
from hpcnas.report import style

Scores = dict[str, dict[float, list[float]]]  # by tool and minutes, a test accuracy for each seed

LINES = {
    "hpcnas": ("hpcnas", style.BLUE, "o"),
    "hpcnas-random": ("hpcnas, random search", style.SKY, "v"),
    "optuna": ("Optuna + PyTorch", style.RED, "s"),
    "optuna-muon": ("Optuna + PyTorch, Muon", style.ORANGE, "D"),
    "autokeras": ("AutoKeras", style.PURPLE, "^"),
    "reference": ("Reference network", style.GREY, "P"),
}
PEER, PEER_MINUTES = "optuna", 10


def read_scores(path: Path) -> dict[str, Scores]:
    """For each data set. Cells with a limit on parameters ran another race."""
    scores: dict[str, Scores] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for row in read_rows(path):
        if not row["max_params"]:
            scores[row["data"]][row["tool"]][float(row["budget_s"]) / 60].append(float(row["test_accuracy"]))
    return scores


def draw_panel(axes: Axes, scores: Scores) -> None:
    for tool, (label, colour, marker) in LINES.items():
        if tool in scores:
            minutes, seeds = zip(*sorted(scores[tool].items()), strict=True)
            order = 3 if tool == "hpcnas" else 2
            axes.plot(minutes, list(map(mean, seeds)), color=colour, marker=marker, label=label, zorder=order)
            axes.vlines(minutes, list(map(min, seeds)), list(map(max, seeds)), color=colour, linewidth=0.9)
    if level := scores.get(PEER, {}).get(PEER_MINUTES):
        label = f"Optuna after {PEER_MINUTES} minutes"
        axes.axhline(mean(level), color=LINES[PEER][1], linestyle="--", linewidth=0.8, label=label, zorder=1)
    budgets = sorted({minutes for each in scores.values() for minutes in each})
    axes.set_xticks([0, *budgets], [f"{minutes:.3g}" for minutes in (0, *budgets)])
    axes.set(xlim=(0, 1.06 * budgets[-1]), xlabel="Budget (minutes)")
    low, high = axes.get_ylim()
    wider = max(0.005 - (high - low), 0) / 2  # a narrower axis would make noise look like a trend
    axes.set_ylim(low - wider, min(high + wider, 1))


def draw(scores: dict[str, Scores]) -> Figure:
    figure = style.new_figure(2.7)
    handles = {}
    for axes, name in zip(figure.subplots(1, len(scores), squeeze=False)[0], scores, strict=True):
        draw_panel(axes, scores[name])
        axes.set_title(name)
        style.percent_axis(axes, "" if handles else "Test accuracy")
        # One legend for all panels, any of which may lack a tool.
        handles |= {line.get_label(): line for line in axes.get_lines()}
    figure.legend(handles=list(handles.values()), loc="outside upper center", ncols=4)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", type=Path)
    parser.add_argument("image", type=Path)
    given = parser.parse_args()
    if not (scores := read_scores(given.csv)):
        parser.error(f"{given.csv} has no cells without --max-params")
    with matplotlib.rc_context(style.STYLE):
        draw(scores).savefig(given.image)


if __name__ == "__main__":
    main()
