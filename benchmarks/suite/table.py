"""Writes the suite's results as a Markdown table."""

import math
from collections.abc import Iterable

PEER = "peer"
PEERS = (PEER, "frozen-peer", "tuned-peer")  # the last two are pretrained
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
    peers = [accuracies[peer] for peer in PEERS if accuracies.get(peer)]
    best = {task: max(own.get(task, 0) for own in peers) for peer in peers for task in peer}
    rival = "best peer" if len(peers) > 1 else "peer"
    for tool, own in accuracies.items():
        if tool not in PEERS and (ratios := error_ratios(own, best)):
            if len(ratios) == len(tasks):
                ratios[mean] = math.prod(ratios.values()) ** (1 / len(tasks))
            columns[f"{tool}'s error over the {rival}'s"] = {
                row: f"{each:.3f}" for row, each in ratios.items()
            }
    rows = tasks + [mean] * any(mean in column for column in columns.values())
    lines = [_line(["Task", *columns]), "|---|" + "--:|" * len(columns)]
    lines += [_line([row, *(column.get(row, "") for column in columns.values())]) for row in rows]
    return "\n".join(lines)


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
