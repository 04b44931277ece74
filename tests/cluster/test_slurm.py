"""The shipped job scripts, on a real one-node Slurm in a network namespace of its own. Needs root."""

import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from hpcnas.runs.run import Run
from tests.launching import ROOT, rows, wait_until
from tests.pretend import TRAINER

NEEDED = ("slurmctld", "slurmd", "sbatch", "munged", "ip")
pytestmark = pytest.mark.skipif(
    not os.environ.get("HPCNAS_TEST_SLURM") and (os.geteuid() != 0 or not all(map(shutil.which, NEEDED))),
    reason="needs Slurm and root",
)

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge.socket,cred_expire=5
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
MailProg=/bin/true
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=40 Gres=gpu:4
PartitionName=all Nodes={host} Default=YES State=UP
"""


@pytest.fixture(scope="module")
def slurm():
    """Runs a Slurm command. Its node claims 40 cores and 4 GPUs, which are empty device files."""
    home, namespace = Path(tempfile.mkdtemp(prefix="slurm-")), f"hpcnas-test-{os.getpid()}"
    home.chmod(0o755)
    (home / "slurm.conf").write_text(CONFIGURATION.format(home=home, host=socket.gethostname().split(".")[0]))
    (home / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (home / "gres.conf").write_text(f"Name=gpu File={home}/gpu[0-3] Flags=nvidia_gpu_env\n")
    for number, minor in enumerate((3, 5, 7, 9)):
        os.mknod(home / f"gpu{number}", stat.S_IFCHR | 0o600, os.makedev(1, minor))
    for folder in ("state", "spool"):
        (home / folder).mkdir()
    inside = ["ip", "netns", "exec", namespace]
    environment = os.environ | {"SLURM_CONF": str(home / "slurm.conf"), "PYTHONPATH": str(ROOT)}
    environment |= {"PYTHON": sys.executable, "LEAST_RUN_S": "0", "PRETEND": '{"seconds": 0.2}'}

    def run(*words, cwd=None):
        command = [*inside, *map(str, words)]
        return subprocess.run(
            command, env=environment, cwd=cwd, stdout=subprocess.PIPE, text=True, check=True
        ).stdout

    daemons = []
    subprocess.run(["ip", "netns", "add", namespace], check=True)
    try:
        run("ip", "link", "set", "lo", "up")
        run("ip", "addr", "add", "127.0.0.2/8", "dev", "lo")  # without it, Slurm's name look-ups fail
        run("mungekey", "-c", "-k", home / "munge.key")
        files = [f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "seed")]
        for daemon in (
            ["munged", "-F", f"--socket={home}/munge.socket", *files],
            ["slurmctld", "-D"],
            ["slurmd", "-D"],
        ):
            daemons.append(subprocess.Popen([*inside, *daemon], env=environment))
            wait_until((home / "munge.socket").exists)
        wait_until(lambda: "idle" in run("sinfo", "-h", "-o", "%T"))
        yield run
        run("scancel", "--partition=all")
        wait_until(lambda: not run("squeue", "-h"))
    finally:
        for daemon in reversed(daemons):
            daemon.send_signal(signal.SIGTERM)
            daemon.wait(60)
        subprocess.run(["ip", "netns", "del", namespace], check=True)
        shutil.rmtree(home)


@pytest.fixture
def submit(slurm, stripes, tmp_path):
    (tmp_path / "slurm").symlink_to(ROOT / "slurm")

    def sbatch(script, *options, trials):
        words = "--data", stripes, "--trainer", TRAINER, "--trials", trials
        return slurm("sbatch", "--parsable", *options, f"slurm/{script}.sbatch", *words, cwd=tmp_path).strip()

    return sbatch


def wait_for_the_end(slurm, job, tmp_path):
    wait_until(lambda: not slurm("squeue", "-h", "-j", job))
    states = {word for word in slurm("scontrol", "show", "job", job).split() if word.startswith("JobState=")}
    assert states == {"JobState=COMPLETED"}, [log.read_text() for log in tmp_path.glob("*.out")]


def test_a_warned_job_requeues_itself_and_finishes(slurm, submit, tmp_path):
    job = submit("cpu", "--ntasks=3", trials=60)
    out = tmp_path / f"results/job-{job}"
    wait_until(lambda: (out / "trials.csv").exists() and rows(out / "trials.csv"))
    slurm("scancel", "--signal=USR1", job)  # as the script's --signal does: to the ranks, not the shell
    wait_until(lambda: "PENDING" in slurm("squeue", "-h", "-j", job, "-o", "%T"))
    before = rows(out / "trials.csv")
    wait_for_the_end(slurm, job, tmp_path)
    after, log = rows(out / "trials.csv"), (tmp_path / f"slurm-{job}.out").read_text()
    assert 0 < len(before) < len(after) == 60 and after[: len(before)] == before
    assert "stopped by" in log and "Continuing" in log and rows(out / "summary.csv")[0]["role"] == "winner"


@pytest.mark.parametrize(("script", "options"), [("gpu-node", []), ("gpu-nodes", ["--nodes=1"])])
def test_each_worker_gets_a_gpu_of_its_own(script, options, slurm, submit, tmp_path):
    job = submit(script, *options, trials=16)
    wait_for_the_end(slurm, job, tmp_path)
    trials = rows(tmp_path / f"results/job-{job}/trials.csv")
    assert {(row["rank"], row["device"][-4:]) for row in trials} == {
        (str(n + 1), f"gpu{n}") for n in range(4)
    }


def test_the_array_gives_each_strategy_and_seed_a_run(slurm, submit, tmp_path):
    job = submit("compare", "--array=0,5", trials=3)
    wait_for_the_end(slurm, job, tmp_path)
    settings = [Run(tmp_path / f"results/job-{job}_{task}").info.settings for task in (0, 5)]
    assert [(each["strategy"], each["seed"]) for each in settings] == [("guided", 0), ("random", 1)]


def test_a_launcher_without_mpi_is_refused(slurm, tmp_path):
    with pytest.raises(subprocess.CalledProcessError) as refusal:
        slurm("srun", "--mpi=none", "-n", 3, "--error=errors", sys.executable, "-m", "hpcnas", cwd=tmp_path)
    assert refusal.value.returncode == 2 and (tmp_path / "errors").read_text().count("rank 0 of 1") == 1
