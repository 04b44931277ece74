"""hpcnas replaces or deletes only what it wrote, and only while it holds the folder's lock."""

import json
import shutil
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save

import hpcnas
from hpcnas.engine.progress import Display
from hpcnas.errors import InputError, Stopped, UserError
from hpcnas.report import write_closing_report, write_report
from hpcnas.runs.lock import lock_run
from hpcnas.runs.run import Run
from hpcnas.runs.summary import summarise
from hpcnas.training.job import FullJob, ScoringJob
from hpcnas.workflow.entry import start_run
from tests.launching import rows
from tests.outputs.undrawn import undrawn  # noqa: F401
from tests.simulating import modelled, stopping_after

THEIRS = (
    *(
        "notes.txt",
        "best/model.onnx",
        "best/notes.md",
        "weights/mine.safetensors",
        "weights/final-0.safetensors",
    ),
    *(
        "figures/mine.png",
        "front/final-0/model.onnx",
        ".best.old/kept",
        "weights/deep/er.bin",
        "trials.csv.bak",
    ),
)


def plant(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"my {name}")


def ever_better(job):
    """Each final round beats the last, so that `best/` is replaced."""
    outcome = modelled(job)
    return replace(outcome, fitness=1 - 1 / time.monotonic()) if isinstance(job, FullJob) else outcome


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.usefixtures("undrawn")
def test_no_command_changes_a_file_that_hpcnas_did_not_write(search, tmp_path, seed):
    random, out, planted, trials = Random(seed), tmp_path / "run", set(), 2
    for step in random.sample(["extend", "extend", "stop", "repeat", "report"], 5):
        planted |= set(fresh := random.sample(THEIRS, 4))
        plant(out, fresh)
        trials += 3 * (step in ("extend", "stop"))
        with suppress(Stopped):
            search(
                2, stopping_after(4) if step == "stop" else ever_better, trials=trials, pareto=seed % 2 == 0
            )
        if step == "report":
            write_report([out])
        assert {name: (out / name).read_text() for name in planted} == {
            name: f"my {name}" for name in planted
        }
    assert Run(out).history.finished("search")


@pytest.mark.parametrize("name", ["trials.csv", "summary.csv", "best/model.json", "report.html"])
@pytest.mark.usefixtures("undrawn")
def test_a_file_that_the_user_edited_is_kept_when_the_run_goes_on(search, name):
    out = search(2, ever_better, trials=2).path
    plant(out, [name])
    write_closing_report(search(2, ever_better, trials=5), lambda line: None)
    assert (out / name.replace(".", ".yours.")).read_text() == f"my {name}" != (out / name).read_text()
    assert len(list(out.rglob("*yours*"))) == 1


def test_a_table_that_is_edited_during_the_search_is_kept(search, tmp_path):
    def pretend(job):
        if len(rows(tmp_path / "run/trials.csv")) == 3:
            plant(tmp_path / "run", ["trials.csv"])
        return modelled(job)

    out = search(1, pretend, trials=6).path
    assert (out / "trials.yours.csv").read_text() == "my trials.csv" and len(rows(out / "trials.csv")) == 6


@pytest.mark.parametrize("name", ["report.html", "figures/progress.png"])
@pytest.mark.usefixtures("undrawn")
def test_a_report_elsewhere_replaces_its_own_files_and_refuses_the_users(search, tmp_path, name):
    run, paper = search(trials=2).path, tmp_path / "paper"
    plant(paper, [name, "figures/mine.pdf"])
    with pytest.raises(InputError, match=f"{name} would be overwritten"):
        write_report([run], paper)
    assert len([file for file in paper.rglob("*") if file.is_file()]) == 2
    (paper / name).unlink()
    write_report([run], paper)
    search(trials=4)
    assert "tried 4 candidates" in write_report([run], paper).read_text()
    assert (paper / "figures/mine.pdf").read_text() == "my figures/mine.pdf"


def write_photos(data):
    for number, image in enumerate(np.random.default_rng(0).integers(0, 256, (20, 8, 8), np.uint8)):
        (data / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(data / "ab"[number % 2] / f"{number}.png")
    return data


@pytest.mark.parametrize("name", ["labels.csv", "labels.txt"])
def test_a_run_cannot_share_a_folder_with_a_table_and_its_images(search, tmp_path, name):
    data = write_photos(tmp_path / "photos")
    lines = [f"{file.relative_to(data)},{file.parent.name}" for file in data.rglob("*.png")]
    (data / name).write_text("\n".join(["file,label", *lines]))
    with pytest.raises(InputError, match="holds the data"):
        search(data=str(data / name), out=str(data), trials=1)


def test_the_data_cannot_be_a_folder_that_the_run_writes_to(search, tmp_path):
    with pytest.raises(InputError, match="holds the data"):
        search(data=str(write_photos(tmp_path / "figures")), out=str(tmp_path), trials=1)


@pytest.mark.parametrize("name", ["best", "weights"])
def test_a_file_in_the_place_of_a_runs_folder_is_refused_before_any_training(search, tmp_path, name):
    plant(tmp_path / "run", [name])
    with pytest.raises(InputError, match=f"its {name} would be overwritten"):
        search(trials=1)


@pytest.mark.parametrize("out", [".", "a", "a/.."])
@pytest.mark.usefixtures("undrawn")
def test_the_datas_own_folders_cannot_hold_a_run(search, tmp_path, out):
    data = write_photos(tmp_path / "photos")
    with pytest.raises(InputError, match="holds the data"):
        search(data=str(data), out=str(data / out), trials=1)
    assert len(list(data.rglob("*"))) == 22
    write_report([search(data=str(data), out=str(data / "results"), trials=1).path], data / "paper")
    assert search(data=str(data), out=str(data / "results"), trials=2).info.data.class_names == ("a", "b")


@pytest.mark.parametrize("after", [1, 3, 4])
def test_a_job_whose_folder_was_removed_stops_and_leaves_the_new_run_alone(search, tmp_path, after):
    out, jobs, new = tmp_path / "run", [], {}

    def pretend(job):
        jobs.append(job)
        if len(jobs) == after + 1:
            shutil.rmtree(out)
            search(1, trials=1, seed=5)
            new.update({file: file.read_bytes() for file in out.rglob("*") if file.is_file()})
        return modelled(job)

    with pytest.raises(UserError, match="was removed while this job ran") as stop:
        search(1, pretend, trials=2)
    assert stop.value.exit_status == 1  # 75 would requeue it into the other's folder
    assert new and all(file.read_bytes() == content for file, content in new.items())


@pytest.mark.parametrize("stopped", [False, True])
def test_a_run_continues_whichever_line_of_its_journal_is_deleted(search, tmp_path, stopped):
    given = {"time": "20m", "epochs": 4000, "max_flops": 500_000, "trials": 4}
    with suppress(Stopped):
        search(2, stopping_after(8) if stopped else modelled, **given)
    lines = (tmp_path / "run/journal.jsonl").read_text().splitlines(keepends=True)
    for number, line in enumerate(lines):
        if '"clock"' not in line:
            out = shutil.copytree(tmp_path / "run", tmp_path / str(number))
            (out / "journal.jsonl").write_text("".join(lines[:number] + lines[number + 1 :]))
            assert "esults are in" in summarise(Run(out))
            search(2, **given, out=str(out))
            winner = rows(out / "summary.csv")[0]
            assert (out / "best/weights.safetensors").read_text() == winner["architecture"], line
            assert winner["role"] == "winner" and winner["test_accuracy"], line


@pytest.mark.parametrize("bytes_left", [None, 0, 5, 100])
def test_finalists_whose_weights_were_deleted_or_cut_short_are_trained_again(search, tmp_path, bytes_left):
    def stopping_at_the_test(job):
        if isinstance(job, ScoringJob):
            raise Stopped("pretended")
        return modelled(job)

    with pytest.raises(Stopped):
        search(2, stopping_at_the_test, trials=4)
    shutil.rmtree(tmp_path / "run/best")
    for file in (tmp_path / "run/weights").iterdir():
        if bytes_left is None:
            file.unlink()
        else:
            file.write_bytes(save({"0.kernel": np.ones(100)})[:bytes_left])
    winner = rows(search(2, trials=4).path / "summary.csv")[0]
    assert (tmp_path / "run/best/weights.safetensors").read_text() == winner["architecture"]


@pytest.mark.parametrize("setting", ["trainer", "strategy", "space", "blocks"])
@pytest.mark.usefixtures("undrawn")
def test_a_runs_folder_cannot_name_code_to_import(search, tmp_path, monkeypatch, setting):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "theirs.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w')")
    out = search(trials=2).path
    info = json.loads((out / "run.json").read_text())
    info["settings"][setting] = ["theirs"] if setting == "blocks" else "theirs:Thing"
    (out / "run.json").write_text(json.dumps(info))
    with pytest.raises(InputError, match=f"repeat --{setting} theirs"):
        start_run("search", {"out": str(out), "trials": 4}, None, 0, Display(True))
    assert hpcnas.search(out=out, quiet=True).winner  # a finished run needs no code
    write_report([out])
    assert not Path(tmp_path / "imported").exists()


def test_the_closing_report_is_written_only_into_its_own_run_and_under_the_lock(search, monkeypatch):
    monkeypatch.setattr("hpcnas.report.one_run.report_files", lambda run: {"report.html": b"page"})
    old, said = search(trials=1), []
    with lock_run(old.path):
        write_closing_report(old, said.append)
    shutil.rmtree(old.path)
    new = search(trials=1)
    write_closing_report(old, said.append)
    assert not (old.path / "report.html").exists() and all("was not written" in line for line in said)
    write_closing_report(new, said.append)
    assert (new.path / "report.html").exists()


def test_a_copy_without_the_hidden_files_still_knows_its_own(search, tmp_path):
    write_report([search(2, ever_better, trials=2).path])
    copy = shutil.copytree(tmp_path / "run", tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    write_closing_report(search(2, ever_better, trials=4, out=str(copy)), lambda line: None)
    assert "tried 4 candidates" in (copy / "report.html").read_text()
    # Nothing in the methods and the tables tells them from the user's, so their old versions are kept.
    assert all(file.parent.name == "tables" or "methods" in file.name for file in copy.rglob("*yours*"))


def test_the_summary_names_the_model_only_while_it_is_there(search):
    run = search(trials=1)
    assert "and the model in" in summarise(run)
    shutil.rmtree(run.path / "best")
    assert "and the model in" not in summarise(run)
