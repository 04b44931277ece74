"""Flags, config files and earlier runs' CSVs, as people write them."""

import os
import subprocess
import sys

import pytest

from benchmarks.papers.slides import NETWORKS
from hpcnas.cli.arguments import read_arguments
from hpcnas.cli.main import main
from hpcnas.config.resolving import resolve
from hpcnas.errors import InputError
from hpcnas.workflow.warm_start import read_evaluations


def settings(*words):
    return resolve("search", read_arguments(list(map(str, words)))[1])


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    def run(*words):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["hpcnas", *words])
        monkeypatch.setattr("hpcnas.cluster.signals.listen", lambda: None)
        monkeypatch.setattr("hpcnas.cli.commands._end_quietly_on_closed_pipe", lambda: None)
        return main(), *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("name", "count"), [*zip(NETWORKS, ["1,714,219", "356,234", "431,659", "600,810"], strict=True)]
)
def test_describe_gives_the_slides_parameter_counts(command, name, count):
    status, printed, _ = command("describe", NETWORKS[name].text, "--data", "mnist")
    assert (status, printed.splitlines()[-1].split()[:2]) == (0, ["total", count])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--time 10", "--time 10 is wrong: '10' is not a time with a unit"),
        ("--data=", "--data  is wrong"),
        ("--trials 0", "--trials 0 is wrong"),
        ("--trials 2.5", "--trials 2.5 is wrong"),
        ("--max-params 5", "no network of this space fits"),
        ("--strategy best", "choose from"),
        ("--strategy no.such:Class", "cannot load"),
        ("--set populaton=3", "option populaton"),
        ("--set population=many", "option population"),
        ("--space huge", "choose from"),
        ("--epochs nan", "--epochs nan is wrong"),
        ("--config absent.toml", "cannot read the config file"),
        ("--warm-start absent.csv", "cannot read absent.csv"),
        ("serach", "no command 'serach'"),
        ("train", "ARCH"),
        ("data --pretrained photos/", "data DATA [options]"),
        ("export run", "export DIR --onnx FILE"),
        ("status .", "not a run's folder"),
    ],
)
def test_a_mistake_gives_one_line_and_makes_no_folder(command, words, cause, tmp_path):
    status, printed, errors = command(*words.split())
    assert (status, printed, errors.count("\n")) == (2, "", 1) and cause in errors
    assert not list(tmp_path.iterdir())


def test_a_closed_pipe_ends_a_command_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    words = [sys.executable, "-m", "hpcnas", "describe", "gap", "--data", "mnist"]
    assert subprocess.run(words, stdout=writing, stderr=subprocess.PIPE, check=False).stderr == b""
    os.close(writing)


def test_default_budgets(monkeypatch):
    assert [settings(*words).time for words in ([], ["--data", "mnist"], ["--trials", 5])] == [120, 600, None]
    monkeypatch.setenv("SLURM_JOB_ID", "77")
    monkeypatch.setenv("SLURM_JOB_END_TIME", "4600")
    monkeypatch.setattr("time.time", lambda: 1000)
    assert (settings().time, settings().out) == (3464, "results/job-77")


def test_a_preset_fills_in_what_is_not_given():
    chosen = settings("--preset", "metabuilder", "--strategy", "random")
    assert (chosen.space, chosen.recipe, chosen.strategy) == ("metabuilder", "metabuilder", "random")


@pytest.mark.parametrize("text", ["100000", "100,000", "100_000", "100k", "0.1M", "1e5"])
def test_counts(text):
    assert settings("--max-params", text).max_params == 100_000


def test_flags_override_the_config_file(tmp_path):
    config = tmp_path / "search.toml"
    text = 'time = "1h"\nmax-params = 1e5\nseed = 3\nimage_size = "32x24"\n'
    text += "[options]\npopulation = 9\ntournament = 2\n"
    config.write_text(text, encoding="utf-8-sig", newline="\r\n")
    chosen = settings("--config", config, "--seed", 4, "--set", "population=5")
    assert (chosen.time, chosen.max_params, chosen.seed, chosen.image_size) == (3600, 100_000, 4, (32, 24))
    assert chosen.options == {"population": "5", "tournament": 2}
    config.write_text("tirals = 3")
    with pytest.raises(InputError, match="no setting 'tirals'"):
        settings("--config", config)


@pytest.mark.parametrize(
    "text",
    [
        'status,architecture,fitness\nok,"conv(8,k=3)",0.525\ndiverged,gap,\n',
        "\ufeffTitle\r\n\r\nArchitecture;Fitness;Status\r\nconv(8,k=3);0,525;ok\r\n;;\r\ngap;;diverged\r\n",
        "architecture\tfitness\nconv(8)\t52.5%\ngap\n",
    ],
)
def test_a_warm_start_file_reads_the_same_from_a_spreadsheet(text, tmp_path):
    (tmp_path / "trials.csv").write_bytes(text.encode())
    assert read_evaluations(str(tmp_path)) == [("conv(8,k=3)", 0.525), ("gap", None)]


def test_a_fitness_that_is_no_share_is_refused_with_its_line(tmp_path):
    (tmp_path / "trials.csv").write_text("architecture,fitness\ngap,52.5\n")
    with pytest.raises(InputError, match=r"line 2: the fitness '52\.5'"):
        read_evaluations(str(tmp_path))


@pytest.mark.parametrize(("rows", "cause"), [("", "no results"), ("ok,gap,\n", "line 2: the fitness ''")])
def test_a_warm_start_file_with_nothing_in_it_is_refused(rows, cause, tmp_path):
    (tmp_path / "trials.csv").write_text("status,architecture,fitness\n" + rows)
    with pytest.raises(InputError, match=cause):
        read_evaluations(str(tmp_path))
