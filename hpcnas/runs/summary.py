"""Says in words what a run has found. It is printed when the run ends, and by the status command."""

import statistics
from collections import Counter
from collections.abc import Collection
from typing import Any

from hpcnas.durations import format_duration
from hpcnas.runs.events import Trial
from hpcnas.runs.history import History
from hpcnas.runs.ranking import best_first
from hpcnas.runs.run import Run
from hpcnas.runs.saved_model import BEST, CARD, ENSEMBLE
from hpcnas.runs.tables import SummaryRow, ensemble_cells, seed_rows, winner_of
from hpcnas.runs.verdict import verdict
from hpcnas.training.metric_names import TITLES, Metric

_LITTLE_SEARCH = 0.25  # of the time


def summarise(run: Run) -> str:
    """Returns the notes on the data, the course of the search, and the winner with its scores."""
    history = run.history
    lines = [f"Note: {note}" for note in run.info.data.notes]
    lines += _search_lines(run) if run.info.command == "search" else []
    if winner := winner_of(history):
        lines += _network_lines(run, winner)
        lines += remarks(run, winner)
        lines += _ensemble_lines(run)
    if history.done and run.info.settings["pareto"]:
        lines.append(
            f"The networks along the front are in summary.csv, and their models in {run.path / 'front'}"
        )
    state = "Finished" if history.done else "Not finished"
    lines.append(f"{state} after {format_duration(history.elapsed_s)}. Results are in {run.path}")
    if history.winner is not None and (run.path / BEST / CARD).is_file():
        lines[-1] += f", and the model in {run.path / BEST}"
    return "\n".join(lines)


def remarks(run: Run, winner: SummaryRow) -> list[str]:
    """Returns the sentences that belong beside the winner's score, in the summary and in the report."""
    found = [
        _leak_remark(run, split, trial)
        for split, trial in (("validation", winner.final), ("test", winner.test))
        if trial and trial.leaked
    ]
    if winner.final.role == "candidate":
        found.append(
            "No full training scored as well as a candidate of the search, so the saved model is "
            f"trial {winner.final.search_trial}, with the weights that it had there."
        )
    if winner.final.role == "start":
        found.append(
            "Fine-tuning scored clearly worse on the validation images than the model that it began with, "
            "so the saved model has that one's weights."
        )
    limit_s, taken_s = (
        run.info.settings.get("max_latency"),
        run.history.findings.latencies_s.get(winner.final.architecture),
    )
    if limit_s and taken_s and taken_s > limit_s:
        found.append(
            "The winner kept --max-latency when it was timed before its training, but not when it was saved. "
            "The machine may have been busy: time it again with the model's `latency()`."
        )
    if winner.final.role == "ablation":
        found.append("The best finalist was also trained with less augmentation, and that training won.")
    baselines = run.history.finalists_results("baseline")
    if run.history.done and baselines and not any(final and final.status == "ok" for final in baselines):
        reason = next((f"ended as {final.status}" for final in baselines if final), "got no time")
        found.append(f"There is no comparison with the baseline, whose training {reason}.")
    found += _pretrained_remarks(run, winner.final)
    return [*found, *filter(None, [_gain_remark(run, winner), verdict(run.history, run.info.metric)])]


def _pretrained_remarks(run: Run, winner: Trial) -> list[str]:
    """Says how pretrained networks compared with new ones, and whose weights the winner holds."""
    found = []
    if raced := run.history.raced:
        found.append(
            f"Early on, pretrained networks scored {raced.pretrained_score:.2%} and new ones "
            f"{raced.scratch_score:.2%}. Their trials are in pretrained.csv."
        )
        if raced.too_short:
            found.append("The time was too short to train a pretrained network fully: raise --time.")
    for source in run.info.pretrained:
        if source.name == winner.pretrained:
            licence = f"whose licence is {source.licence}" if source.licence else "whose licence is unknown"
            found.append(f"The winner holds weights of {source.name}, {licence}.")
    return found


def _gain_remark(run: Run, winner: SummaryRow) -> str | None:
    """Says what the search added to its starting networks, by scores on one rung."""
    trials, number = run.history.succeeded("search"), winner.final.search_trial
    starting = [trial for trial in trials if trial.is_starting]
    if not starting or number is None or not (source := run.history.finished("search").get(number)):
        return None
    if source.architecture == (first := min(starting, key=lambda trial: trial.trial).architecture):
        return "The winner is the first starting network, so the search added nothing to it."
    rivals = [trial for trial in starting if trial.architecture == first or not source.is_starting]
    own = {trial.rung: trial for trial in trials if trial.architecture == source.architecture}
    if not (rival := next((trial for trial in best_first(rivals) if trial.rung in own), None)):
        return None
    origin, other = ("a starting network", "first") if source.is_starting else ("no starting network", "best")
    ours = own[rival.rung]
    return (
        f"The winner is {origin}. It scored {ours.score:.2%} after {ours.steps:,} steps, and the {other} "
        f"starting network {rival.score:.2%} after {rival.steps:,}. "
        "Such scores chose it, so the gap may flatter it."
    )


def _leak_remark(run: Run, split: str, trial: Trial) -> str:
    images = run.info.data.test if split == "test" else run.info.data.val
    leak = f"{trial.leaked:,} of the {images:,} {split} images have a copy or a group in another split"
    if trial.fitness_without_leaks is None:
        return f"{leak}, so that score says nothing about new images."
    return f"{leak}. Without them, {split} {TITLES[run.info.metric]} is {trial.fitness_without_leaks:.2%}."


def _search_lines(run: Run) -> list[str]:
    history = run.history
    trials, good = history.finished("search").values(), history.succeeded("search")
    failures = Counter(trial.status for trial in trials if trial.status != "ok")
    count = len(history.first_rung())
    line = f"Search: {count} candidate{'s' * (count != 1)} trained by {run.info.settings['strategy']}"
    if longer := len({trial.architecture for trial in good if trial.rung}):
        line += f", {longer} of them for longer"
    lines = [line + "".join(f", {count} {status}" for status, count in failures.items()) + "."]
    if not history.done:
        running = sum(map(len, history.in_flight.values()))
        stage = "the final round" if history.searched else "the search"
        lines.append(
            f"It is in {stage}, with {running} of its trainings under way or waiting to be run again."
        )
        lines += [f"Best so far: {best.score:.2%}  {best.architecture}" for best in best_first(good)[:1]]
    elif not good:
        advice = " To search, raise --time." if set(failures) <= {"out_of_time"} else ""
        lines.append(f"No candidate succeeded, so the winner was not chosen by a search.{advice}")
    elif history.raced and history.raced.pretrained_leads:
        lines.append("Pretrained networks led when the search ended.")
    elif run.info.settings["time"] and (share := _share_searching(history)) < _LITTLE_SEARCH:
        lines.append(f"The budget went mostly to the final training: the search had {share:.0%} of the time.")
    if good and history.searched:
        compiling, waiting = _share_compiling(trials), _share_waiting(trials)
        lines.append(
            f"Workers spent {compiling:.0%} of it on compiling alone and {waiting:.2%} "
            f"waiting for rank 0, which used {history.searched.rank_zero_load:.1%} of a core."
        )
    return lines


def _share_searching(history: History) -> float:
    trials = history.finished("search").values()
    span_s = max(trial.finished_s for trial in trials) - min(trial.started_s for trial in trials)
    return span_s / history.elapsed_s


def _share_waiting(trials: Collection[Trial]) -> float:
    waiting = sum(trial.waited_s for trial in trials)
    return waiting / (waiting + sum(trial.finished_s - trial.started_s for trial in trials))


def _share_compiling(trials: Collection[Trial]) -> float:
    """Returns the share of the workers' busy time in which they only compiled, and trained no candidate."""

    def held_s(skipping_compile: bool) -> float:
        total, reached = 0.0, dict[int, float]()
        starts = (
            (trial.started_s + skipping_compile * trial.compile_s, trial.finished_s, trial.rank)
            for trial in trials
        )
        for start, end, rank in sorted(starts):
            total += max(0, end - max(start, reached.get(rank, 0)))
            reached[rank] = max(end, reached.get(rank, 0))
        return total

    return 1 - held_s(True) / held_s(False)


def _network_lines(run: Run, row: SummaryRow) -> list[str]:
    final, metric = row.final, run.info.metric
    epochs = f"{final.epochs:{'.1f' if final.epochs >= 1 else '.2g'}} epochs"
    training = f"a head fitted to {final.steps:,} images" if final.is_fitted_head else epochs
    lines = [
        f"{'Winner' if row.role == 'winner' else 'Network'}: {final.architecture}",
        f"  {final.params:,} parameters, {final.flops:,} FLOPs an image, {training}"
        + _latency_text(run.history.findings.latencies_s.get(final.architecture)),
    ]
    seeds = (other.test_fitness for other in seed_rows(run.history))
    if len(tested := [100 * score for score in seeds if score is not None]) > 1:
        return [
            *lines,
            f"  test {TITLES[metric]} over {len(tested)} seeds, in percent: "
            f"mean {statistics.mean(tested):.2f}, "
            f"std {statistics.stdev(tested):.2f}, min {min(tested):.2f}, max {max(tested):.2f}",
        ]
    return [*lines, _scores_line(row.cells(), metric)]


def _ensemble_lines(run: Run) -> list[str]:
    ensemble, cells = run.history.findings.ensemble, ensemble_cells(run.history)
    if not ensemble or not cells:
        return []
    count, cost = len(ensemble.members), f"{cells['params']:,} parameters, {cells['flops']:,} FLOPs an image"
    members = f"{count} networks" if count > 1 else "one network, which no other improved"
    return [
        f"Ensemble: {members}, in {run.path / ENSEMBLE}",
        f"  {cost}{_latency_text(ensemble.latency_s)}",
        _scores_line(cells, run.info.metric),
    ]


def _scores_line(cells: dict[str, Any], metric: Metric) -> str:
    columns = {"validation accuracy": "val_accuracy", "test accuracy": "test_accuracy"}
    if metric != "accuracy":
        columns |= {f"validation {TITLES[metric]}": "fitness", f"test {TITLES[metric]}": "test_fitness"}
    scores = {name: cells.get(column) for name, column in columns.items()}
    return "  " + ", ".join(f"{name} {score:.2%}" for name, score in scores.items() if score is not None)


def _latency_text(seconds: float | None) -> str:
    return f"; {1000 * seconds:.3g} ms an image on one CPU core" if seconds else ""
