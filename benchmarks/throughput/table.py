"""The benchmark's CSV as Markdown tables."""

from collections import defaultdict
from pathlib import Path

from benchmarks.results_file import read_rows

_CELL = ("data", "space", "stream", "count", "cores", "steps")


def tables(path: Path) -> str:
    cells = defaultdict(lambda: defaultdict(list))
    for row in read_rows(path):
        cells[tuple(row[name] for name in _CELL)][row["contender"]].append(row)
    lines = [
        f"| {' | '.join(_CELL)} | contender | total s | against hpcnas | worst network | steps alone "
        "| compile s | train s | validate s | step ms | share of matrix rate | accuracy |",
        "|---|---|---|--:|--:|--:|---|" + "--:|" * 10,
    ]
    for cell, contenders in sorted(cells.items()):
        if not (ours := contenders.get("hpcnas")):
            continue
        whole = [
            place for place in range(len(ours)) if all(rows[place]["step_ms"] for rows in contenders.values())
        ]
        for name, rows in sorted(contenders.items(), key=lambda item: item[0] != "hpcnas"):
            figures = _figures([rows[place] for place in whole], [ours[place] for place in whole])
            lines.append(f"| {' | '.join([*cell, name, *figures])} |")
    return "\n".join(lines)


def _figures(rows, ours):
    def total(column, rows=rows):
        return sum(float(row[column] or 0) for row in rows)

    worst = min(float(row["total_s"]) / float(our["total_s"]) for row, our in zip(rows, ours, strict=True))
    gflops = total("step_flops") / total("step_ms") / 1e6
    ratios = busy_s(rows) / busy_s(ours), worst, total("train_s") / total("train_s", ours)
    return [
        f"{busy_s(rows):.1f}",
        *(f"{ratio:.2f}x" if rows != ours else "" for ratio in ratios),
        *(f"{max(total(part), 0):.1f}" for part in ("compile_s", "train_s", "validate_s")),
        f"{total('step_ms') / len(rows):.1f}",
        f"{gflops / float(rows[0]['matmul_gflops']):.0%}",
        f"{total('accuracy') / len(rows):.1%}",
    ]


def busy_s(rows):
    """The time during which any of them was under way: on a GPU, hpcnas overlaps its networks."""
    busy = reached = 0.0
    for start, length in sorted((float(row["started_s"]), float(row["total_s"])) for row in rows):
        busy += max(0, start + length - max(start, reached))
        reached = max(reached, start + length)
    return busy
