"""Real ranks under mpirun."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest
from safetensors.numpy import load_file

from tests.cluster import held_back
from tests.launching import MPIRUN, ROOT, fake_command, finish, hpcnas, processes_of, rows, start, wait_until


def test_the_main_job_trains_saves_and_reports(stripes, tmp_path):
    words = "--data", stripes, "--trials", 4, "--max-flops", "60k", "--batch", 32, "--epochs", 3
    printed, _ = hpcnas(*words, ranks=3, cwd=tmp_path)
    (out,) = (tmp_path / "results").iterdir()
    trials, summary = rows(out / "trials.csv"), rows(out / "summary.csv")
    assert sorted(row["trial"] for row in trials) == ["0", "1", "2", "3"]
    assert {row["status"] for row in trials} == {"ok"} and {row["rank"] for row in trials} == {"1", "2"}
    assert len({row["architecture"] for row in trials}) == 4 and all(
        int(row["flops"]) <= 60_000 for row in trials
    )
    winner, *others = (row for row in summary if row["role"] != "ensemble")
    assert winner["role"] == "winner" and float(winner["test_accuracy"]) > 0.9
    assert [row["role"] for row in others] == ["finalist"]
    card, weights = (
        json.loads((out / "best/model.json").read_text()),
        load_file(out / "best/weights.safetensors"),
    )
    assert (card["format"], card["architecture"], card["class_names"]) == (
        2,
        winner["architecture"],
        ["0", "1", "2"],
    )
    assert sum(each.size for name, each in weights.items() if not name.endswith(("mean", "var"))) == int(
        winner["params"]
    )
    assert winner["architecture"] in printed and out.name in printed


def test_more_ranks_than_cores_all_work(stripes, tmp_path):
    hpcnas("--data", stripes, "--trials", 21, "--out", tmp_path, ranks=8, pretend={"seconds": 0.2})
    assert {int(row["rank"]) for row in rows(tmp_path / "trials.csv")} == set(range(1, 8))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--data", "/no/such/folder"], "/no/such/folder"),
        (["--tiem", "1m"], "--tiem"),
        (["train", "conv(32) maxpool(99)"], "maxpool(99)"),
        (["--data", __file__], "test_mpi.py"),
    ],
)
def test_bad_input_gives_one_message_from_one_rank(words, cause, tmp_path):
    printed, errors = hpcnas(*words, ranks=4, status=2, cwd=tmp_path)
    (message,) = (line for line in errors.splitlines() if line.startswith("hpcnas:"))
    assert cause in message and "Traceback" not in errors and not printed and not list(tmp_path.iterdir())


def test_each_kind_of_failure_is_a_row_and_the_search_goes_on(stripes, tmp_path):
    faults = {"faults": ["segfault", "hang", "diverged", "error"], "scratch": tmp_path}
    hpcnas(
        "--data",
        stripes,
        "--trials",
        9,
        "--hang-time",
        "2s",
        "--out",
        tmp_path / "run",
        ranks=3,
        pretend=faults,
    )
    trials = rows(tmp_path / "run/trials.csv")
    assert sorted(row["status"] for row in trials) == [
        "crashed",
        "diverged",
        "error",
        "hung",
        *["ok"] * 5,
    ]
    assert all((row["fitness"] == "") == (row["status"] != "ok") == bool(row["message"]) for row in trials)
    assert "'=pretended" in {row["message"] for row in trials}


def test_a_broken_device_is_retired_and_its_candidate_is_not_blamed(stripes, tmp_path):
    faults = {"faults": ["break"], "scratch": tmp_path}
    printed, _ = hpcnas("--data", stripes, "--trials", 6, "--out", tmp_path / "run", ranks=3, pretend=faults)
    trials = rows(tmp_path / "run/trials.csv")
    assert [row["status"] for row in trials] == ["ok"] * 6
    assert sorted(row["attempt"] for row in trials) == [*"111112"] and "the device is broken" in printed


@pytest.mark.parametrize(
    ("pretend", "cause"),
    [
        ({"broken": True}, "no worker is left.*device is broken"),
        ({"always": {"": "diverged"}}, "every candidate has failed"),
        ({"always": {"": "error"}}, "in a row failed; the last: =pretended"),
    ],
)
def test_if_everything_fails_the_job_stops_and_says_why(pretend, cause, stripes, tmp_path):
    _, errors = hpcnas(
        "--data", stripes, "--time", "1h", "--out", tmp_path, ranks=3, pretend=pretend, status=1
    )
    assert re.search(cause, errors)


def test_a_gpu_that_cannot_be_used_is_never_replaced_by_the_cpu(stripes, tmp_path):
    env = {"CUDA_VISIBLE_DEVICES": "99", "JAX_PLATFORMS": ""}
    _, errors = hpcnas("--data", stripes, "--out", tmp_path, ranks=2, env=env, status=1)
    assert "cannot use its GPU" in errors and not rows(tmp_path / "trials.csv")


@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="this node has NVIDIA's driver")
def test_a_job_with_amd_gpus_stops_and_says_why(stripes, tmp_path):
    env = {"ROCR_VISIBLE_DEVICES": "0,1", "JAX_PLATFORMS": ""}
    _, errors = hpcnas("--data", stripes, "--out", tmp_path, env=env, status=1)
    assert "AMD GPUs" in errors and "--device cpu" in errors


def test_gpus_that_are_bound_to_tasks_are_told_apart(stripes, tmp_path):
    """Under --gpus-per-task, Slurm shows each rank a GPU 0 of its own."""
    path = fake_command(tmp_path, "nvidia-smi", "echo 0, GPU-of-$PMI_RANK$OMPI_COMM_WORLD_RANK")
    env = {"PATH": path, "CUDA_VISIBLE_DEVICES": "0"}
    words = "--data", stripes, "--device", "gpu", "--trials", 8, "--out", tmp_path / "run"
    hpcnas(*words, ranks=3, pretend={"seconds": 0.2}, env=env)
    trials = rows(tmp_path / "run/trials.csv")
    used = {(row["rank"], row["device"].partition(":")[2]) for row in trials}
    assert used == {("1", "GPU-of-1"), ("2", "GPU-of-2")}


def test_a_warning_signal_stops_the_job_and_other_ranks_continue_it(stripes, tmp_path):
    words = "--data", stripes, "--trials", 40, "--out", tmp_path, "--trainer", held_back.TRAINER
    (tmp_path / held_back.HOLD).touch()
    job = start(*words, ranks=3, env={"MARK": str(tmp_path)}, cwd=tmp_path)
    wait_until(lambda: (tmp_path / "trials.csv").exists() and len(rows(tmp_path / "trials.csv")) >= 2)
    assert "another job is running" in hpcnas(*words, status=2)[1]
    os.kill(job.pid, signal.SIGUSR1)
    assert "To continue, run the same command" in finish(job, 75)[1]
    wait_until(lambda: not processes_of(tmp_path))
    before = rows(tmp_path / "trials.csv")
    assert "Not finished" in hpcnas("status", tmp_path)[0]

    hpcnas(*words, ranks=5)
    after = rows(tmp_path / "trials.csv")
    assert after[: len(before)] == before and sorted(int(row["trial"]) for row in after) == list(range(40))
    assert len({row["architecture"] for row in after}) == 40 and "2" in {row["attempt"] for row in after}


def test_a_launcher_that_does_not_match_the_library_is_refused_once(tmp_path):
    step = {"SLURM_STEP_NUM_TASKS": "3"}
    _, errors = hpcnas(env=step | {"SLURM_PROCID": "0"}, status=2, cwd=tmp_path)
    assert "rank 0 of 1" in errors and "--mpi=pmi2" in errors
    assert hpcnas(env=step | {"SLURM_PROCID": "1"}, cwd=tmp_path) == ("", "")
    assert not list(tmp_path.iterdir())


def test_without_an_mpi_library_one_process_works_and_several_are_refused():
    env = {"MPI4PY_LIBMPI": "/no/such/libmpi.so", "PMIX_RANK": "0"}
    assert "usage" in hpcnas("--help", env=env)[0]
    for several in ({"PMIX_RANK": "1"}, {"SLURM_STEP_NUM_TASKS": "2"}):
        assert "no MPI library" in hpcnas("--help", env=env | several, status=2)[1]


def test_an_interactive_shell_is_one_process_but_a_step_that_it_starts_is_not():
    shell = {"SLURM_PTY_PORT": "1", "SLURM_STEP_NUM_TASKS": "3", "SLURM_PROCID": "0"}
    shell |= {"PMIX_RANK": "0", "PMIX_NAMESPACE": "slurm.pmix.1.0"}  # as at sites whose default is PMIx
    terminal = "import pty, sys; pty.spawn(sys.argv[1:])"
    command = [sys.executable, "-m", "hpcnas", "--version"]
    how = {"cwd": ROOT, "stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    in_shell = subprocess.run([sys.executable, "-c", terminal, *command], env=os.environ | shell, **how)
    step = {name: value for name, value in shell.items() if name.startswith("SLURM")}
    in_step = subprocess.run(command, env=os.environ | step, start_new_session=True, **how)
    assert in_shell.stdout.startswith("hpcnas 0") and "rank 0 of 1" in in_step.stderr


def test_mpi_starts_where_the_site_turns_its_gpu_support_on():
    code = """
import os
from hpcnas.cluster.launch import run_on_rank_zero
run_on_rank_zero(lambda pool: print(os.environ["MPICH_GPU_SUPPORT_ENABLED"]) or 0, 0)
"""
    command, env = [*MPIRUN, "-n", "1", sys.executable, "-c", code], {"MPICH_GPU_SUPPORT_ENABLED": "1"}
    assert subprocess.check_output(command, env=os.environ | env, cwd=ROOT, text=True) == "0\n"


def test_the_doctor_trains_a_step_on_every_worker(tmp_path):
    printed, _ = hpcnas("doctor", ranks=3, cwd=tmp_path)
    assert "locks hold" in printed and not list(tmp_path.iterdir())
    assert printed.count("one training step: ok") == 2 and "Workers are ranks of" in printed
