"""What a run has found, in words: printed when it ends, and by the status command."""

import statistics
from collections import Counter
from collections.abc import Collection

from hpcnas.durations import format_duration
from hpcnas.runs.folder import Run
from hpcnas.runs.history import History, Record, best_first
from hpcnas.runs.tables import summary_rows, winner_of
from hpcnas.runs.verdict import verdict

_LITTLE_SEARCH = 0.25  # of the time


def summarise(run: Run) -> str:
    history = run.history
    lines = _search_lines(run) if run.about["command"] == "search" else []
    if winner := winner_of(history):
        lines += _network_lines(run, winner)
        lines += filter(None, [verdict(history, run.about["data"]["imbalanced"])])
    if history.done and (run.path / "front").is_dir():
        lines.append(
            f"The networks along the front are in summary.csv, and their models in {run.path / 'front'}"
        )
    state = "Finished" if history.done else "Not finished"
    lines.append(f"{state} after {format_duration(history.elapsed_s)}. Results are in {run.path}")
    if history.winner is not None:
        lines[-1] += f", and the model in {run.path / 'best'}"
    return "\n".join(lines)


def _search_lines(run: Run) -> list[str]:
    history = run.history
    trials, good = history.finished("search").values(), history.succeeded("search")
    failures = Counter(trial["status"] for trial in trials if trial["status"] != "ok")
    line = f"Search: {len(history.first_rung())} candidates trained by {run.about['settings']['strategy']}"
    if longer := len({each["architecture"] for each in good if each["rung"]}):
        line += f", {longer} of them for longer"
    lines = [line + "".join(f", {count} {status}" for status, count in failures.items()) + "."]
    if not history.done:
        running = sum(map(len, history.in_flight.values()))
        stage = "the final round" if history.searched else "the search"
        lines.append(f"It is in {stage}, with {running} trainings under way or waiting to be run again.")
        lines += [
            f"Best so far: {best['fitness']:.2%}  {best['architecture']}" for best in best_first(good)[:1]
        ]
    elif not good:
        lines.append("No candidate succeeded, so the winner was not chosen by a search.")
    elif run.about["settings"]["time"] and (share := _share_searching(history)) < _LITTLE_SEARCH:
        lines.append(f"The budget went mostly to the final training: the search had {share:.0%} of the time.")
    if good and history.searched:
        compiling, waiting = _share_compiling(trials), _share_waiting(trials)
        lines.append(
            f"Workers spent {compiling:.0%} of it on compiling alone and {waiting:.2%} "
            f"waiting for rank 0, which used {history.searched['rank_zero_load']:.1%} of a core."
        )
    return lines


def _share_searching(history: History) -> float:
    trials = history.finished("search").values()
    span_s = max(each["finished_s"] for each in trials) - min(each["started_s"] for each in trials)
    return span_s / history.elapsed_s


def _share_waiting(trials: Collection[Record]) -> float:
    waiting = sum(trial["waited_s"] for trial in trials)
    return waiting / (waiting + sum(trial["finished_s"] - trial["started_s"] for trial in trials))


def _share_compiling(trials: Collection[Record]) -> float:
    """Of the time in which a worker held candidates, the share in which none of them was training."""

    def held_s(skipping_compile: bool) -> float:
        total, reached = 0.0, dict[int, float]()
        starts = (
            (each["started_s"] + skipping_compile * each["compile_s"], each["finished_s"], each["rank"])
            for each in trials
        )
        for start, end, rank in sorted(starts):
            total += max(0, end - max(start, reached.get(rank, 0)))
            reached[rank] = max(end, reached.get(rank, 0))
        return total

    return 1 - held_s(True) / held_s(False)


def _network_lines(run: Run, row: Record) -> list[str]:
    rows = summary_rows(run.history)
    lines = [
        f"{'Winner' if row['role'] == 'winner' else 'Network'}: {row['architecture']}",
        f"  {row['params']:,} parameters, {row['flops']:,} FLOPs an image, {row['epochs']:.1f} epochs",
    ]
    tested = [
        100 * each["test_accuracy"] for each in rows if each["role"] == "trained" and each["test_accuracy"]
    ]
    if len(tested) > 1:
        return [
            *lines,
            f"  test accuracy over {len(tested)} seeds, in percent: mean {statistics.mean(tested):.2f}, "
            f"std {statistics.stdev(tested):.2f}, min {min(tested):.2f}, max {max(tested):.2f}",
        ]
    scores = {"validation accuracy": row["val_accuracy"], "test accuracy": row["test_accuracy"]}
    if run.about["data"]["imbalanced"]:
        scores |= {
            "balanced validation accuracy": row["fitness"],
            "balanced test accuracy": row["test_fitness"],
        }
    return [
        *lines,
        "  " + ", ".join(f"{name} {score:.2%}" for name, score in scores.items() if score is not None),
    ]
