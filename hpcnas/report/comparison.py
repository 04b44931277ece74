"""Several runs side by side. Runs that differ only in their seeds form a group."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from hpcnas.atomic import write_atomically
from hpcnas.csv_text import to_csv
from hpcnas.durations import format_duration
from hpcnas.report import facts
from hpcnas.report.comparison_figures import Groups, draw_progress, draw_test_accuracy, test_accuracy
from hpcnas.report.page import Drawings, write_page
from hpcnas.runs import tables
from hpcnas.runs.folder import Run
from hpcnas.runs.history import Record
from hpcnas.runs.tables import winner_of

# Repeats of one experiment may differ in these. The data and the workers are taken from what was found.
_INCIDENTAL = ("seed", "seeds", "split_seed", "hang_time", "device", "strategy", "architecture")
_COLUMNS = ("run", "group", "strategy", "run_seed", "role", *tables.TRIALS, "val_accuracy", "test_accuracy")


def write_comparison(runs: list[Run], folder: Path) -> Path:
    groups = group(runs)
    write_atomically(folder / "combined.csv", to_csv(_rows(groups), _COLUMNS))
    drawings: Drawings = {}
    if any(run.history.succeeded("search") for run in runs):
        drawings["progress"] = partial(draw_progress, groups)
    if any(test_accuracy(run) is not None for run in runs):
        drawings["test-accuracy"] = partial(draw_test_accuracy, groups)
    summaries = [_summary(label, members) for label, members in groups.items()]
    return write_page(
        "comparison.html",
        folder,
        drawings,
        groups=sorted(summaries, key=lambda each: -each["test"].mean if each["test"] else 1),
        runs=runs,
        machines=_machines(runs),
        cautions=list(_cautions(groups, runs)),
    )


def group(runs: list[Run]) -> Groups:
    """A group's label is its strategy, and whatever else sets it apart."""
    conditions = [_conditions(run) for run in runs]
    varied = [
        name for name in conditions[0] if any(each.get(name) != conditions[0][name] for each in conditions)
    ]
    groups: Groups = {}
    for run, own in zip(runs, conditions, strict=True):
        settings = run.about["settings"]
        what = (
            settings["strategy"] if run.about["command"] == "search" else f"train {settings['architecture']}"
        )
        label = ", ".join([what, *(f"{name}={own[name]}" for name in varied if own.get(name))])
        groups.setdefault(label, []).append(run)
    return groups


def _conditions(run: Run) -> dict[str, Any]:
    settings = {name: value for name, value in run.about["settings"].items() if name not in _INCIDENTAL}
    found = {"data": run.about["data"]["name"], "workers": run.about.get("hardware", {}).get("workers")}
    # A time that was taken from a Slurm limit differs by some seconds from job to job.
    seconds = settings["time"]
    return (
        settings
        | found
        | {"time": seconds and format_duration(60 * round(seconds / 60) if seconds > 300 else seconds)}
    )


def _summary(label: str, runs: list[Run]) -> Record:
    members: list[Record] = []
    for run in runs:
        fitnesses = [each["fitness"] for each in run.history.first_rung()]
        found = {"candidates": len(fitnesses), "fitness": max(fitnesses, default=None)}
        members.append(found | {"run": run, "winner": winner_of(run.history)})
    return {
        "label": label,
        "members": members,
        "test": facts.spread([test_accuracy(run) for run in runs]),
        "fitness": facts.spread([each["fitness"] for each in members]),
    }


def _machines(runs: list[Run]) -> list[tuple[Record, Record]]:
    """Each different pair of hardware and versions, on whichever host."""
    found = [
        ({"workers": job["workers"], "devices": job["devices"]}, job["versions"])
        for run in runs
        for job in run.history.jobs
    ]
    return list({repr(each): each for each in found}.values())


def _cautions(groups: Groups, runs: list[Run]) -> Iterator[str]:
    if len({run.about["data"]["fingerprint"] for run in runs}) > 1:
        yield "The runs differ in their images or splits, so their accuracies are not of the same images."
    epochs = [good[0]["epochs"] for run in runs if (good := run.history.first_rung())]
    if len(set(epochs)) > 1:
        yield (
            f"Candidates were trained for {min(epochs):.3g} to {max(epochs):.3g} epochs, depending on "
            "the run, so their fitness does not compare between runs. --search-epochs fixes the length."
        )
    if len({tuple(sorted(run.about["hardware"]["devices"])) for run in runs if "hardware" in run.about}) > 1:
        yield "The runs had different kinds of device, so equal times are not equal work."
    if unfinished := sum(not run.history.done for run in runs):
        yield f"Runs that are not finished: {unfinished} of {len(runs)}."
    for label, members in groups.items():
        seeds = {(run.about["settings"]["seed"], run.about["settings"]["split_seed"]) for run in members}
        if len(seeds) < len(members):
            yield f"Some runs of {label} share a seed, so they are not independent repeats."


def _rows(groups: Groups) -> Iterator[Record]:
    """Every candidate and every full training of every run."""
    for label, runs in groups.items():
        for run in runs:
            settings = run.about["settings"]
            strategy = settings["strategy"] if run.about["command"] == "search" else None
            origin = {
                "run": str(run.path),
                "group": label,
                "strategy": strategy,
                "run_seed": settings["seed"],
            }
            yield from (
                each | origin | {"role": "candidate"} for each in run.history.finished("search").values()
            )
            yield from (each | origin for each in tables.summary_rows(run.history))
