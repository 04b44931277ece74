"""Sets several runs side by side. Runs that differ only in their seeds form a group."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from hpcnas.csv_text import to_csv
from hpcnas.durations import format_duration
from hpcnas.report import facts
from hpcnas.report.comparison_figures import Groups, draw_progress, draw_test_scores, score_of, seeds_scores
from hpcnas.report.differences import difference
from hpcnas.report.page import Drawings, page_files
from hpcnas.report.table import Column, Estimate, Table
from hpcnas.runs import tables
from hpcnas.runs.info import Hardware
from hpcnas.runs.run import Run
from hpcnas.runs.tables import SummaryRow, winner_of
from hpcnas.training.metric_names import TITLES, Metric

# Repeats of one experiment may differ in these. The data and the workers are taken from what was found.
_INCIDENTAL = ("seed", "seeds", "split_seed", "hang_time", "device", "strategy", "architecture")
_COLUMNS = (
    *("run", "group", "strategy", "run_seed", "role", *tables.TRIALS),
    *("val_accuracy", "test_accuracy", "metric", "test_fitness"),
)


class _Member(NamedTuple):
    run: Run
    candidates: int
    fitness: float | None  # of its best candidate
    winner: SummaryRow | None
    score: float | None  # on the test images


class _Group(NamedTuple):
    label: str
    members: list[_Member]
    test: facts.Spread | None
    fitness: facts.Spread | None


def comparison_files(runs: list[Run]) -> dict[str, bytes]:
    """Returns the page, its figures and combined.csv, by their paths in the comparison's folder."""
    groups, metrics = group(runs), {run.info.metric for run in runs}
    metric: Metric = metrics.pop() if len(metrics) == 1 else "accuracy"
    drawings: Drawings = {}
    if any(run.history.succeeded("search") for run in runs):
        drawings["progress"] = partial(draw_progress, groups)
    if any(seeds_scores(run, metric) for run in runs):
        drawings["test-accuracy"] = partial(draw_test_scores, groups, metric)
    summaries = [_summary(label, members, metric) for label, members in groups.items()]
    summaries.sort(key=lambda summary: -summary.test.mean if summary.test else 1)
    return {"combined.csv": to_csv(_rows(groups), _COLUMNS)} | page_files(
        "comparison.html",
        drawings,
        {"groups": _groups_table(summaries, metric), "differences": _differences_table(summaries)},
        groups=summaries,
        runs=runs,
        measure=TITLES[metric],
        machines=_machines(runs),
        cautions=list(_cautions(groups, runs)),
        notes=list(dict.fromkeys(note for run in runs for note in run.info.data.notes)),
    )


def group(runs: list[Run]) -> Groups:
    """Groups the runs, under labels that give their strategy and whatever else sets them apart."""
    conditions = [_conditions(run) for run in runs]
    names = dict.fromkeys(name for own in conditions for name in own)
    varied = [name for name in names if any(own.get(name) != conditions[0].get(name) for own in conditions)]
    groups: Groups = {}
    for run, own in zip(runs, conditions, strict=True):
        settings = run.info.settings
        what = settings["strategy"] if run.info.command == "search" else f"train {settings['architecture']}"
        label = ", ".join([what, *(f"{name}={own[name]}" for name in varied if name in own)])
        groups.setdefault(label, []).append(run)
    return groups


def _conditions(run: Run) -> dict[str, Any]:
    info = run.info
    # A time that was taken from a Slurm limit differs by some seconds from job to job.
    seconds = info.settings["time"]
    found = {
        "data": info.data.name,
        "workers": info.hardware and info.hardware.workers,
        "metric": info.metric,
        "time": seconds and format_duration(60 * round(seconds / 60) if seconds > 300 else seconds),
    }
    return {
        name: value for name, value in (info.settings | found).items() if value and name not in _INCIDENTAL
    }


def _summary(label: str, runs: list[Run], metric: Metric) -> _Group:
    members = []
    for run in runs:
        fitnesses = [trial.score for trial in run.history.first_rung()]
        best, winner = max(fitnesses, default=None), winner_of(run.history)
        members.append(_Member(run, len(fitnesses), best, winner, score_of(winner, metric)))
    scores = [score for run in runs for score in seeds_scores(run, metric)]
    return _Group(label, members, facts.spread(scores), facts.spread([member.fitness for member in members]))


def _groups_table(groups: list[_Group], metric: Metric) -> Table:
    rows = (
        (one.test._asdict() if one.test else {})
        | {"group": one.label, "runs": len(one.members), "scores": one.test.runs if one.test else 0}
        | {"fitness": one.fitness and one.fitness.mean}
        for one in groups
    )
    shares = {
        "mean": f"Mean test {TITLES[metric]}",
        "std": "Standard deviation",
        "low": "Lowest",
        "high": "Highest",
    }
    shares["fitness"] = "Best candidate's fitness"
    columns = [
        Column("group", "Group"),
        Column("runs", "Runs", "count"),
        Column("scores", "Test scores", "count"),
    ]
    return Table.of([*columns, *(Column(key, title, "percent") for key, title in shares.items())], rows)


def _differences_table(best_first: list[_Group]) -> Table:
    """Compares the best group with each of the others."""
    tested = [(one.label, one.test) for one in best_first if one.test]
    rows = []
    for label, test in tested[1:]:
        *shares, conclusion = difference(tested[0][1], test)
        lead = Estimate(*(share and 100 * share for share in shares), layout="{:+.2f}")  # type: ignore[misc, arg-type]
        rows.append({"group": tested[0][0], "against": label, "lead_points": lead, "conclusion": conclusion})
    columns = [Column("group", "Group"), Column("against", "Against")]
    columns += [
        Column("lead_points", "Lead in points (95% interval)", "estimate"),
        Column("conclusion", "Conclusion"),
    ]
    return Table.of(columns, rows)


def _machines(runs: list[Run]) -> list[tuple[Hardware, dict[str, str]]]:
    """Returns each different pair of hardware and versions, on whichever host."""
    found = [
        (Hardware(job.workers, job.devices, ""), job.versions) for run in runs for job in run.history.jobs
    ]
    return list({repr(pair): pair for pair in found}.values())


def _cautions(groups: Groups, runs: list[Run]) -> Iterator[str]:
    if len(metrics := dict.fromkeys(TITLES[run.info.metric] for run in runs)) > 1:
        yield f"The runs optimised different metrics ({', '.join(metrics)}), and are compared by accuracy."
    if len({run.info.data.fingerprint for run in runs}) > 1:
        yield "The runs differ in their images or splits, so their scores are not of the same images."
    if any((winner := winner_of(run.history)) and winner.test and winner.test.leaked for run in runs):
        yield "Some test images have copies in other splits. Each summary.csv has the score without them."
    epochs = [good[0].epochs for run in runs if (good := run.history.first_rung())]
    if len(set(epochs)) > 1:
        yield (
            f"Candidates were trained for {min(epochs):.3g} to {max(epochs):.3g} epochs, depending on "
            "the run, so their fitness does not compare between runs. --search-epochs fixes the length."
        )
    if len({tuple(sorted(run.info.hardware.devices)) for run in runs if run.info.hardware}) > 1:
        yield "The runs had different kinds of device, so equal times are not equal work."
    if unfinished := sum(not run.history.done for run in runs):
        yield f"Runs that are not finished: {unfinished} of {len(runs)}."
    for label, members in groups.items():
        seeds = [(seed, run.info.settings["split_seed"]) for run in members for seed in _seeds(run)]
        if len(set(seeds)) < len(seeds):
            yield f"Some runs of {label} share a seed, so they are not independent repeats."


def _seeds(run: Run) -> list[int]:
    return [row.final.seed for row in tables.seed_rows(run.history)] or [run.info.settings["seed"]]


def _rows(groups: Groups) -> Iterator[dict[str, Any]]:
    """Yields every candidate and every full training of every run."""
    for label, runs in groups.items():
        for run in runs:
            origin = {
                "run": str(run.path),
                "group": label,
                "strategy": run.info.settings["strategy"] if run.info.command == "search" else None,
                "run_seed": run.info.settings["seed"],
                "metric": run.info.metric,
            }
            for trial in run.history.finished("search").values():
                yield vars(trial) | origin | {"role": "candidate"}
            for cells in tables.summary_cells(run.history):
                yield cells | origin
