"""Writes the suite's results as a Markdown table."""

import math
from collections.abc import Iterable

PEER = "peer"
Accuracies = dict[str, dict[str, float]]  # by tool and then by task


def error_ratios(own: dict[str, float], peer: dict[str, float]) -> dict[str, float]:
    """Returns a tool's error over the peer's, for the tasks that both have run and the peer errs on."""
    return {task: (1 - own[task]) / (1 - peer[task]) for task in own if peer.get(task, 1) < 1}


def markdown(tasks: list[str], accuracies: Accuracies) -> str:
    """Returns a row for each task. The geometric mean is given only if every task has a ratio."""
    columns = {
        tool: {task: f"{accuracy:.2%}" for task, accuracy in own.items()} for tool, own in accuracies.items()
    }
    mean = "Geometric mean"
    for tool, own in accuracies.items():
        if tool != PEER and (ratios := error_ratios(own, accuracies.get(PEER, {}))):
            if len(ratios) == len(tasks):
                ratios[mean] = math.prod(ratios.values()) ** (1 / len(tasks))
            columns[f"{tool}'s error over the peer's"] = {row: f"{each:.3f}" for row, each in ratios.items()}
    rows = tasks + [mean] * any(mean in column for column in columns.values())
    lines = [_line(["Task", *columns]), "|---|" + "--:|" * len(columns)]
    lines += [_line([row, *(column.get(row, "") for column in columns.values())]) for row in rows]
    return "\n".join(lines)


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
