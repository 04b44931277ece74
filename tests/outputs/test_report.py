import csv
import html
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.stats import ttest_ind

from hpcnas.architecture import Task, parse
from hpcnas.errors import InputError
from hpcnas.report import (
    comparison,
    comparison_figures,
    facts,
    methods,
    one_run,
    run_tables,
    timeline,
    write_closing_report,
    write_report,
)
from hpcnas.report.comparison_figures import band
from hpcnas.report.diagram import draw_network
from hpcnas.report.differences import difference
from hpcnas.report.search_figures import draw_progress
from hpcnas.report.table import Column, Table
from hpcnas.report.winner_figures import draw_confusion
from hpcnas.runs.events import Entry, JobStarted
from hpcnas.runs.findings import Findings, PairedTest
from hpcnas.runs.history import History
from hpcnas.runs.summary import summarise
from hpcnas.runs.tables import seed_rows, winner_of
from hpcnas.runs.verdict import verdict
from tests.launching import rows
from tests.simulating import order, trial


def text_of(page):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page.read_text())).split())


def test_a_finished_search(simulate):
    names = ["$\\oops{$", "<script>alert(1)</script>", "猫"]
    run = simulate(names=names)
    page = write_report([run.path])
    text, source = text_of(page), page.read_text()

    assert re.search("<h1>90.00% test accuracy on arrays", source)
    assert winner_of(run.history).final.architecture in text
    diverged = sum(each.status == "diverged" for each in run.history.finished("search").values())
    assert f"search diverged {diverged} loss <b>not</b> finite" in text
    assert f"0 {names[0]} 2 50.00%" in text and f"{names[0]} {names[1]} 1 50.00%" in text
    assert "<script" not in source
    assert set(re.findall(r'(?:src|href)="(\w*)', source)) == {"data"}
    for name in ("progress", "pareto", "architecture", "learning-curve", "confusion", "timeline"):
        assert f'<figure id="{name}">' in source
        assert (run.path / "figures" / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        with Image.open(run.path / "figures" / f"{name}.png") as image:
            assert image.width > 700


@pytest.mark.usefixtures("undrawn")
def test_an_unfinished_search_claims_no_accuracy(simulate):
    journal = simulate().path / "journal.jsonl"
    lines = journal.read_text().splitlines(keepends=True)
    retired = '{"event":"retired","at_s":1,"rank":2,"reason":"it has gone silent"}\n'
    journal.write_text("".join(lines[:20]) + retired + lines[20][:30])
    text = text_of(write_report([journal.parent]))
    assert all(
        part in text for part in ("No trained network yet", "not finished", "rank 2: it has gone silent")
    )
    assert "test accuracy" not in text.lower()

    journal.unlink()
    assert "No trained network yet" in text_of(write_report([journal.parent]))


@pytest.mark.usefixtures("undrawn")
def test_a_train_run_gives_the_spread_of_its_seeds(simulate):
    text = text_of(write_report([simulate(architecture="dense(4)", seeds=3).path], Path("elsewhere")))
    assert "90.00% mean test accuracy on arrays, over 3 seeds" in text
    assert "fitness" not in text


def test_a_comparison(simulate):
    scores = {"random": (0.80, 0.84), "evolution": (0.83, 0.87)}
    runs = [
        simulate(f"{strategy}-{seed}", strategy=strategy, seed=seed, test_accuracy=score)
        for strategy in scores
        for seed, score in enumerate(scores[strategy])
    ]
    folders = [run.path for run in runs]
    text = text_of(write_report([*folders, folders[0]]))
    assert "Highest mean test accuracy: evolution, at 85.00%" in text
    assert "random 2 2 82.00% 2.83% 80.00% 84.00%" in text
    assert (
        "The lead is +3.00 points (95% interval -9.17 to +15.17)" in text and "too few seeds to tell" in text
    )
    assert not any((folder / "report.html").exists() for folder in folders)

    with Path("comparison/combined.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert sum(row["role"] == "candidate" for row in rows) == 80
    winners = [
        (row["group"], row["run_seed"], row["test_accuracy"]) for row in rows if row["role"] == "winner"
    ]
    assert winners == [
        (name, str(seed), str(each)) for name in scores for seed, each in enumerate(scores[name])
    ]

    with pytest.raises(InputError, match="would be overwritten"):
        write_report(folders, folders[0])


@pytest.mark.parametrize(
    ("ours", "theirs", "conclusion"),
    [
        ([0.90, 0.91, 0.92], [0.80, 0.83, 0.85, 0.81], "more than the seeds explain"),
        ([0.90, 0.91, 0.92], [0.89, 0.90, 0.91], "needs about 16 in each group"),
        ([0.90, 0.901], [0.80, 0.801], "too few seeds to tell"),
    ],
)
def test_the_difference_between_groups_has_welchs_interval(ours, theirs, conclusion):
    found = difference(facts.spread(ours), facts.spread(theirs))
    assert found[1:3] == pytest.approx(ttest_ind(ours, theirs, equal_var=False).confidence_interval())
    assert conclusion in found.conclusion
    assert difference(facts.spread(ours[:1]), facts.spread(theirs)).low is None


def test_the_ancestry_names_each_change_and_its_gain():
    history = History()
    networks = [
        "conv(8) shared([conv(4) gap]) lr(1e-2)",
        "conv(8) bn shared([conv(4) gap]) lr(1e-2)",
        "bn shared([conv(6) gap]) lr(1e-2)",
    ]
    history.finished("search").update(
        {
            0: trial(0, architecture=networks[0], fitness=0.5),
            1: trial(1, fitness=0.9, parent=0),
            2: trial(2, architecture=networks[1], fitness=0.6, parent=0),
            3: trial(3, architecture=networks[2], fitness=0.58, parent=2),
            4: trial(4, architecture=networks[2], fitness=0.8, parent=2, rung=1, continues=3),
        }
    )
    table = run_tables.ancestry(history, trial(0, search_trial=4))
    assert [(row["change"], table.columns[-1].text(row)) for row in table.rows] == [
        (networks[0], "\N{EN DASH}"),
        ("add bn", "+10.00"),
        ("remove conv(8); shared([conv(4) gap]) becomes shared([conv(6) gap])", "-2.00"),
    ]


def test_names_stay_text_in_the_tables_files():
    names = [r"\input{secret} ^^5c", "=1+1", "[a]\n\n$5 #1_~"]
    table = Table([Column("name", "Name")], [{"name": name} for name in names])
    assert table.to_latex().decode().splitlines()[5:8] == [
        r"\textbackslash{}input\{secret\} \textasciicircum{}\textasciicircum{}5c \\",
        r"=1+1 \\",
        r"{[}a] \$5 \#1\_\textasciitilde{} \\",
    ]
    assert b"\n'=1+1\n" in table.to_csv()


def test_runs_with_different_budgets_are_not_pooled(simulate):
    runs = [simulate("a", trials=4), simulate("b", trials=6), simulate("c", trials=6, seed=1)]
    assert comparison.group(runs) == {"random, trials=4": runs[:1], "random, trials=6": runs[1:]}


def test_a_band_starts_once_every_run_has_a_result():
    curves = [([1, 5], [0.2, 0.6]), ([2, 3, 9], [0.3, 0.5, 0.5]), ([1], [0.4])]
    places, (low, median, high) = band([(np.array(x), np.array(y)) for x, y in curves])
    assert places.tolist() == [2, 3, 5, 9]
    assert low.tolist() == [0.2, 0.2, 0.4, 0.4]
    assert median.tolist() == [0.3, 0.4, 0.5, 0.5]
    assert high.tolist() == [0.4, 0.5, 0.6, 0.6]


def test_the_progress_line_ends_at_the_best_candidate_and_not_the_winner(simulate):
    history = simulate().history
    points, best = (line.get_ydata() for line in draw_progress(history).axes[0].lines)
    assert points.tolist() == [each.fitness for each in history.succeeded("search")]
    assert best[-1] == max(points) < 0.95


def test_the_timeline_accounts_for_every_slot():
    history = History(elapsed_s=10, jobs=[JobStarted(at_s=0, started="", workers=2, devices={}, host="")])
    history.finished("search")[0] = trial(0, finished_s=8, compile_s=2)
    history.finished("search")[1] = trial(1, started_s=1, finished_s=5, status="crashed")
    history.running("search")[2] = order(2, started_s=9)
    seconds = {"training": 6, "compiling": 2, "failed": 4, "unfinished": 1, "idle": 27}
    assert timeline.shares(history, timeline.spans_of(history)) == {k: v / 40 for k, v in seconds.items()}

    history.running("search").clear()
    history.running("final")[0] = order(0, purpose="final", lenders=(2,), started_s=8)
    seconds |= {"unfinished": 8, "idle": 20}
    assert timeline.shares(history, timeline.spans_of(history)) == {k: v / 40 for k, v in seconds.items()}


def test_wilsons_interval_is_the_textbook_one():
    assert facts.wilson_interval(81 / 263, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert facts.wilson_interval(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)


def test_figures_stay_small_for_huge_inputs():
    names = [*map(str, range(50_000))]
    shares = draw_confusion([[0, 0, 3], [1, 49_999, 1]], names).axes[0].images[0].get_array()
    assert shares.shape == (250, 250)
    assert (shares[0, 0], shares[0, -1]) == (0.75, 0.25)
    texts = [text.get_text() for text in draw_network(parse("bn " * 200), Task((8, 8, 1), 2)).axes[0].texts]
    assert (texts.count("bn"), texts.count("167 layers"), texts.count("output")) == (33, 1, 1)


def test_a_broken_report_does_not_fail_a_finished_search(simulate, monkeypatch):
    monkeypatch.setattr(one_run, "page_files", lambda *_, **__: 1 / 0)
    said = []
    write_closing_report(simulate(), said.append)
    assert "ZeroDivisionError" in said[0] and "python -m hpcnas report" in said[0]


@pytest.mark.usefixtures("undrawn")
def test_one_metric_rules_seeds_and_comparisons(simulate):
    runs = [
        simulate(name, strategy=name, metric="macro-f1", test_accuracy=accuracy, test_fitness=f1)
        for name, accuracy, f1 in (("random", 0.9, 0.5), ("evolution", 0.8, 0.7))
    ]
    assert "Highest mean test macro F1: evolution, at 70.00%" in text_of(
        write_report([run.path for run in runs])
    )
    seeds = simulate("seeds", architecture="gap", seeds=2, metric="auc", test_fitness=0.6)
    assert "test AUC over 2 seeds, in percent: mean 60.00" in summarise(seeds)
    assert "60.00% mean test AUC" in text_of(write_report([seeds.path]))
    assert "different metrics (macro F1, AUC)" in text_of(
        write_report([runs[0].path, seeds.path], Path("mixed"))
    )


@pytest.mark.usefixtures("undrawn")
def test_notes_about_the_data_reach_every_output(simulate):
    run = simulate(names=["cat", "Cat", "dog"])
    (note,) = json.loads((run.path / "run.json").read_text())["data"]["notes"]
    assert "look alike" in note and note in summarise(run) and note in text_of(write_report([run.path]))
    splits = rows(run.path / "splits.csv")
    assert [row["label"] for row in splits] == ["cat", "Cat", "dog"] * 20
    assert sum(row["split"] == "test" for row in splits) == run.info.data.test


@pytest.mark.usefixtures("undrawn")
def test_a_new_report_leaves_no_part_of_an_earlier_one_but_the_users(simulate):
    searched, out = simulate(), Path("paper")
    searched.write_afterwards({"images.html": b"pictures", "figures/roc.pdf": b"an earlier winner's"})
    write_closing_report(searched, print)
    assert not (searched.path / "figures/roc.pdf").exists()
    write_report([searched.path], out)
    assert (out / "images.html").exists()
    (out / "figures/pareto.png").write_text("retouched")
    write_report([simulate("other", architecture="gap").path], out)
    assert not any(
        (out / name).exists() for name in ("images.html", "figures/pareto.pdf", "tables/front.csv")
    )
    assert (out / "figures/pareto.png").read_text() == "retouched"


def test_workers_count_only_for_the_job_that_had_them():
    jobs = [JobStarted(at_s=at, started="", workers=n, devices={}, host="") for at, n in ((0, 1), (90, 11))]
    history = History(elapsed_s=100, jobs=jobs)
    history.finished("search")[0] = trial(0, finished_s=90)
    assert timeline.shares(history, timeline.spans_of(history)) == {"training": 0.45, "idle": 0.55}


def test_an_ensembles_other_architectures_are_no_seeds():
    history = History(winner=0)
    for number, network in enumerate(["gap", "flatten"] * 2):
        history.finished("final")[number] = trial(number, role="trained", architecture=network)
    assert [row.final.trial for row in seed_rows(history)] == [0, 2]


@pytest.mark.usefixtures("undrawn")
def test_runs_whose_seeds_overlap_get_a_caution(simulate):
    runs = [simulate(str(seed), architecture="gap", seed=seed, seeds=2) for seed in (0, 1)]
    assert "share a seed" in text_of(write_report([run.path for run in runs]))


def test_a_scripts_own_strategy_is_named_in_the_legend(simulate):
    figure = comparison_figures.draw_progress({"__main__:Mine": [simulate()]})
    assert [text.get_text() for text in figure.legends[0].texts] == ["__main__:Mine (n=1)"]


def test_the_methods_describe_the_training_that_the_model_had(simulate):
    run = simulate()
    final = replace(winner_of(run.history).final, architecture="gap", batch=128, epochs=3, steps_before=0)
    assert "importance sampling" in methods.paragraph(run, final, False)
    for other in (replace(final, role="candidate"), replace(final, batch=None), replace(final, epochs=0.9)):
        assert "importance sampling" not in methods.paragraph(run, other, False)
    assert "by Adam," in methods.paragraph(run, replace(final, architecture="resize(64,64) vit(3)"), False)
    run.info.settings["batch"] = 32
    assert "batches of 32" in methods.paragraph(run, replace(final, batch=None), False)
    run = simulate("paper", architecture="gap", recipe="async-evolution")
    tuned = replace(winner_of(run.history).final, architecture="resnet(3,tune=2)")
    assert "Adam" not in methods.paragraph(run, tuned, False)
    assert "on the validation images as well" in methods.paragraph(run, winner_of(run.history).final, False)


def test_the_methods_claim_no_search_or_comparison_that_did_not_happen(simulate):
    run = simulate()
    paired = PairedTest(winner=0, baseline=1, lead=0.01, low=0, high=0.02, p_value=0.1)
    run.history.findings = Findings(paired_test=paired)
    final, claims = winner_of(run.history).final, ("paired permutation", "It ranked")
    assert all(claim in methods.paragraph(run, final, False) for claim in claims)
    run.history.finished("search").clear()
    run.history.finalists.clear()
    text = methods.paragraph(run, final, False)
    assert "did not choose the network" in text and not any(claim in text for claim in claims)


def test_a_lead_on_one_group_of_images_is_not_called_nearly_significant():
    roles = "finalist", "baseline"
    entries = [
        Entry(trial=number, role=role, architecture="gap", seed=0) for number, role in enumerate(roles)
    ]
    paired = PairedTest(winner=0, baseline=1, lead=0.1, low=0.1, high=0.1, p_value=1)
    history = History(finalists=entries, winner=0, findings=Findings(paired_test=paired))
    for purpose in ("final", "test"):
        history.finished(purpose).update({n: trial(n, role=roles[n], fitness=0.9 - n / 10) for n in (0, 1)})
    assert "That is within the noise (paired test p = 1.000)." in verdict(history, "accuracy")
