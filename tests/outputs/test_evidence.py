"""What a really trained run leaves for a paper, and the evaluate command on its models."""

import csv
import io
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from scipy.special import softmax

import hpcnas
from hpcnas import api
from hpcnas.architecture import parse
from hpcnas.cli.arguments import read_arguments
from hpcnas.cli.commands import Launch
from hpcnas.cluster.simulated import SimulatedPool
from hpcnas.config.resolving import resolve
from hpcnas.engine.progress import Display
from hpcnas.report import methods, write_report
from hpcnas.runs.summary import summarise
from hpcnas.spaces import Space
from hpcnas.training.backend import detect
from hpcnas.training.job import Outcome, ScoringJob
from hpcnas.training.trainer import Trainer
from hpcnas.workflow.fine_tuning import FineTuning
from hpcnas.workflow.loading import load_data
from hpcnas.workflow.search import run_search
from hpcnas.workflow.train import run_training
from tests.launching import rows
from tests.outputs.test_metrics import check_against_predictions
from tests.outputs.test_report import text_of

NAMES = ["50% & more", "low", "猫"]


def faint_stripes(count, seed):
    """Makes images whose class is the row of a stripe so faint that a network gets some wrong."""
    labels = np.arange(count) % 3
    images = np.random.default_rng(seed).integers(0, 200, (count, 8, 8), np.uint8)
    images[np.arange(count), 3 * labels] += 45
    return images, np.array(NAMES)[labels]


def write_folders(folder, images, labels):
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / label / f"{number}.png")
    return folder


def in_this_process(data, workers=1):
    return SimulatedPool(workers, Trainer(data, detect()).run)


def command(capsys, *words):
    found, arguments = read_arguments([*map(str, words)])
    found.run(Launch(None, 0), arguments)
    return capsys.readouterr().out


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    write_folders(folder / "train", *faint_stripes(600, 0))
    return write_folders(folder / "test", *faint_stripes(300, 1)).parent


@pytest.fixture(scope="module")
def run(photos, tmp_path_factory):
    return searched(photos, tmp_path_factory.mktemp("evidence") / "run", epochs=6, search_epochs=1)


def searched(photos, out, **lengths):
    """Runs a search with two finalists and a weak baseline."""
    given = {"trials": 2, "batch": 32, "val_size": 150, "baseline": "gap", **lengths}
    given |= {"space": f"{__name__}:Dense", "strategy": "random", "data": str(photos)}
    settings = resolve("search", given | {"out": str(out)})
    data = load_data(settings)
    return run_search(settings, data, in_this_process(data, 3), Display(True))


class Dense(Space):
    def sample(self, random):
        return parse(random.choice(["densebn(16)", "densebn(16,dropout=0.1)"]))


def test_the_summary_the_predictions_and_evaluate_agree(run, photos, capsys):
    winner, predicted = rows(run.path / "summary.csv")[0], rows(run.path / "test-predictions.csv")
    accuracy = float(winner["test_accuracy"])
    assert 0.5 < accuracy < 0.95
    assert np.mean([row["label"] == row["predicted"] for row in predicted]) == pytest.approx(
        accuracy, abs=1e-6
    )
    check_against_predictions(
        *((run.path / f"test-{name}.csv").read_text() for name in ("metrics", "predictions"))
    )

    for data in (photos, photos / "test", run.path / "splits.csv"):
        printed = command(capsys, "evaluate", run.path, data, "--out", "scores")
        assert f"{accuracy:.2%}" in printed and "trained on none" in printed
        again = {row["file"]: row for row in rows(Path("scores/predictions.csv"))}
        for row in predicted:
            assert [*row.values()][:3] == [*again[row["file"]].values()][:3]
            assert float(again[row["file"]]["p_low"]) == pytest.approx(float(row["p_low"]), abs=1e-5)
    check_against_predictions(
        *(Path(f"scores/{name}.csv").read_text() for name in ("metrics", "predictions"))
    )


@pytest.mark.parametrize("folder", ["best", "ensemble"])
def test_every_way_to_predict_gives_the_same_calibrated_probabilities(run, folder, capsys):
    model = hpcnas.load(shutil.copytree(run.path / folder, "copy"))
    images, labels = faint_stripes(3000, 2)
    probabilities = model.probabilities(images)
    assert probabilities.max(1).mean() == pytest.approx((model.predict(images) == labels).mean(), abs=0.05)
    assert all(member.card.temperature != 1 for member in model.members)

    few, expected = images[:6, ..., None], probabilities[:6]
    module, variables = model.flax()
    np.testing.assert_allclose(softmax(module.apply(variables, few, training=False), 1), expected, atol=1e-5)
    assert model.embed(few).shape == (6, 16 * len(model.members))
    model.export_onnx("model.onnx")
    (exported,) = onnxruntime.InferenceSession("model.onnx").run(["probabilities"], {"images": few})
    np.testing.assert_allclose(exported, expected, atol=1e-5)

    (write_folders(Path("new"), images[:6], ["all"] * 6) / "all/9.png").write_text("no image")
    heading, *printed, broken = csv.reader(
        io.StringIO(command(capsys, "predict", "copy", "new", "--probabilities"))
    )
    assert heading == ["file", "label", "confidence", *(f"p_{name}" for name in NAMES)]
    np.testing.assert_allclose(np.array([row[3:] for row in printed], float), expected, atol=1e-5)
    assert broken == ["new/all/9.png", "", "", "", "", ""]


def test_the_ensemble_has_a_row_with_its_score_and_its_costs(run, photos):
    *trainings, row = rows(run.path / "summary.csv")
    members = [one for one in trainings if one["trial"] in row["members"].split()]
    assert row["role"] == "ensemble" and len(members) == 2 and "baseline" not in str(members)
    assert all(int(row[cost]) == sum(int(one[cost]) for one in members) for cost in ("params", "flops"))
    assert float(row["latency_ms"]) > 0 and float(trainings[0]["latency_ms"]) > 0
    accuracy = hpcnas.load(run.path / "ensemble").evaluate(photos).accuracy
    assert accuracy == pytest.approx(float(row["test_accuracy"]), abs=1e-6)
    assert "Ensemble: 2 networks" in summarise(run) and not (run.path / "weights").exists()


def test_no_ensemble_is_saved_that_is_far_behind_the_winner(photos, tmp_path):
    run = searched(photos, tmp_path / "run", epochs=0.05, search_epochs=8)
    roles = [row["role"] for row in rows(run.path / "summary.csv")]
    assert run.history.finished("final")[run.history.winner].role == "candidate" and "finalist" in roles
    assert "ensemble" not in roles and not (run.path / "ensemble").exists()


def test_fine_tuning_an_ensemble_goes_on_from_each_member(run, photos):
    tuning = FineTuning(str(run.path / "ensemble"))
    settings = resolve(
        "train", tuning.settings({"data": str(photos), "out": "tuned", "epochs": 0.01, "batch": 32})
    )
    data = tuning.load_data(settings)
    run_training(settings, data, in_this_process(data), Display(True), tuning.starts(settings, data))
    *members, ensemble = rows(Path("tuned/summary.csv"))
    before = [member.architecture.layers for member in hpcnas.load(run.path / "ensemble").members]
    assert [parse(row["architecture"]).layers for row in members] == before
    assert all(float(row["test_accuracy"]) > 0.55 for row in (*members, ensemble))


def test_the_verdict_is_paired_and_owns_up_to_unequal_costs(run):
    assert re.search(
        r"ahead of the baseline.*exceeds the noise.*paired test p < 0.001.*costs differ", summarise(run)
    )


def test_classes_are_matched_by_name_and_training_images_are_counted(run):
    (old, old_labels), (new, new_labels) = faint_stripes(600, 0), faint_stripes(90, 3)
    trained = [
        int(Path(row["file"]).stem) for row in rows(run.path / "splits.csv") if row["split"] == "train"
    ]
    chosen = [number for number in trained if old_labels[number] == "low"][:7]
    new_labels[new_labels == NAMES[0]] = "dog"
    model, images = hpcnas.load(run.path), np.concatenate([new, old[chosen]])
    found = model.evaluate(images, [*new_labels, *old_labels[chosen]], groups=np.arange(97) // 5)
    assert (found.trained_on, found.missing, found.unknown) == (7, [NAMES[0]], ["dog"])
    assert [row["predicted"] for row in found.predictions] == model.predict(images)[
        [row["file"] for row in found.predictions]
    ].tolist()
    assert len(found.predictions) == 67 and "dog (30)" in str(found) and "resampling groups" in str(found)
    assert "only 3 groups" in str(model.evaluate(new, new_labels, groups=np.arange(90) // 30))
    assert {row["class"] for row in found.metrics} == {None, *NAMES[1:]}

    np.savez("test-only.npz", x_test=new[1:3], y_test=[0, 1], class_names=NAMES[1:])
    assert [row["label"] for row in model.evaluate("test-only.npz").predictions] == NAMES[1:]
    assert len(model.evaluate(write_folders(Path("one"), new[:4], ["low"] * 4)).predictions) == 4
    with pytest.raises(hpcnas.InputError, match="none of the model's"):
        model.evaluate(new, np.arange(90) % 2)
    with pytest.raises(hpcnas.InputError, match="with their labels"):
        model.evaluate(new)


def test_evaluations_of_other_data_do_not_replace_each_other(run, capsys):
    for site in "leeds", "york":
        command(capsys, "evaluate", run.path, write_folders(Path(site, "test"), *faint_stripes(9, 4)))
    assert sorted(file.parent.name for file in Path("evaluation").glob("*/*/metrics.csv")) == [
        "leeds-test",
        "york-test",
    ]


def test_evaluate_leaves_out_unreadable_files_and_spares_the_users(run, capsys):
    data = write_folders(Path("data"), *faint_stripes(9, 4))
    (data / "low/1.png").write_text("no image")
    assert "Unreadable images left out: 1" in command(capsys, "evaluate", run.path, data, "--out", "scores")
    assert all(row["label"] == Path(row["file"]).parent.name for row in rows(Path("scores/predictions.csv")))
    inside = [command(capsys, "evaluate", run.path, data, "--out", data / "scores") for _ in range(2)]
    assert all("On 8 images" in printed for printed in inside)
    Path("scores/metrics.csv").write_text("mine")
    for out, message in (("scores", "would be overwritten"), (data, "holds the data")):
        with pytest.raises(hpcnas.InputError, match=message):
            command(capsys, "evaluate", run.path, data, "--out", out)
    assert Path("scores/metrics.csv").read_text() == "mine"


def test_the_report_has_the_evidence_and_only_images_html_has_images(run):
    page = write_report([run.path], Path("paper"))
    source, text = page.read_text(), text_of(page)
    figures = re.findall('<figure id="([a-z-]+)">', source)
    assert {"roc", "precision-recall", "reliability"} <= set(figures) and source.count("<img") == len(figures)
    assert Path("paper/methods.txt").read_text().strip() in text and "temperature scaling" in text
    wrong = sum(row["label"] != row["predicted"] for row in rows(run.path / "test-predictions.csv"))
    assert Path("paper/images.html").read_text().count("<img") == min(wrong, 40) + 24

    scores = {(row["metric"], row["class"]): row for row in rows(run.path / "test-metrics.csv")}
    for row in rows(Path("paper/tables/classes.csv")):
        assert (row["f1"], row["f1_low"]) == tuple(
            scores["f1", row["class"]][end] for end in ("value", "low")
        )
    assert r"50\% \& more" in Path("paper/tables/classes.tex").read_text()


def test_the_command_in_the_report_gives_the_runs_settings(run, simulate):
    odd = {"time": "90.5s", "max_params": "50k", "choices": {"shift": "0,2"}, "options": {"population": "4"}}
    for made in (
        run,
        simulate(strategy="evolution", pareto=True, pareto_cost="flops", image_size="8x6", **odd),
    ):
        _, given = read_arguments(shlex.split(methods.command(made.info))[3:])
        assert resolve("search", given).model_dump(mode="json", exclude={"out"}) == made.info.settings


def test_a_result_has_its_tables_as_rows(run):
    result = api._result(run)
    assert [row["trial"] for row in result.trials] == [
        int(row["trial"]) for row in rows(run.path / "trials.csv")
    ]
    assert result.metrics[0]["value"] == pytest.approx(result.test_accuracy, abs=1e-6)
    assert result.summary[-1]["role"] == "ensemble" and len(result.ensemble.members) == 2


def test_a_test_that_is_repeated_by_the_next_job_gives_the_saved_models_probabilities(photos):
    given = {"architecture": "dense(16)", "data": str(photos), "out": "run", "epochs": 6, "batch": 32}
    settings = resolve("train", given)
    train = Trainer(data := load_data(settings), detect()).run
    failing = SimulatedPool(1, lambda job: Outcome("error") if isinstance(job, ScoringJob) else train(job))
    run_training(settings, data, failing, Display(True))
    assert not Path("run/test-metrics.csv").exists()
    run_training(settings, data, SimulatedPool(1, train), Display(True))
    written = [float(row["p_low"]) for row in rows(Path("run/test-predictions.csv"))]
    np.testing.assert_allclose(
        written, hpcnas.load("run").probabilities(data.images[data.test])[:, 1], atol=1e-5
    )
