"""slurm/site.sh, with shell scripts that stand in for Slurm's commands."""

import os
import subprocess

import pytest

from hpcnas.cluster import slurm
from tests.launching import ROOT, fake_command


def job(folder, srun, state="RUNNING", **env):
    fake_command(folder, "srun", srun)
    fake_command(folder, "squeue", f"echo {state}")
    env = {"SLURM_JOB_ID": "7", "LEAST_RUN_S": "0"} | env
    env["PATH"] = fake_command(folder, "scontrol", 'echo "$@"')
    (folder / "slurm").symlink_to(ROOT / "slurm")
    command = ["bash", "slurm/cpu.sbatch"]
    return subprocess.run(command, env=os.environ | env, cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("of_run", "of_srun", "status"),
    [(75, 1, 75), (75, 143, 75), (0, 1, 0), (2, 75, 2), ("", 137, 137), ("", 75, 75)],
)
def test_the_runs_own_status_decides_the_requeue(tmp_path, of_run, of_srun, status):
    ended = job(tmp_path, f'printf "%-3s" {of_run} > "$HPCNAS_STATUS_FILE"; exit {of_srun}')
    assert (ended.returncode, ended.stdout) == (status, "requeue 7\n" * (status == 75))


@pytest.mark.parametrize("how", [{"state": "COMPLETING"}, {"LEAST_RUN_S": "600"}])
def test_a_job_that_was_cancelled_or_stopped_at_once_is_not_requeued(tmp_path, how):
    ended = job(tmp_path, "exit 75", **how)
    assert (ended.returncode, ended.stdout) == (75, "")


@pytest.mark.parametrize(
    ("mpi", "launch"),
    [
        ("openmpi", "--mpi=pmix"),
        ("cray", "--mpi=cray_shasta"),
        ("intel", "--mpi=pmi2 libpmi2.so.0"),
        ("x", ""),
    ],
)
def test_each_kind_of_mpi_gets_its_launcher(tmp_path, mpi, launch):
    ended = job(tmp_path, "echo $1 $I_MPI_PMI_LIBRARY", SITE_MPI=mpi)
    assert (ended.stdout.strip(), ended.returncode) == (launch, 0 if launch else 2)


def test_every_script_asks_for_memory():
    assert all("#SBATCH --mem" in script.read_text() for script in (ROOT / "slurm").glob("*.sbatch"))


@pytest.mark.parametrize(("earlier", "status", "left"), [("", 75, "1"), ("75", 75, "75"), ("75", 1, "1")])
def test_a_stop_requeues_only_after_progress(tmp_path, monkeypatch, earlier, status, left):
    (file := tmp_path / "status").write_text(earlier)
    monkeypatch.setenv("HPCNAS_STATUS_FILE", str(file))
    slurm.leave_last_status(status)
    assert file.read_text().strip() == left
