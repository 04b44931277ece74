"""The shipped job scripts, on a real Slurm of two nodes. They need root, and HPCNAS_TEST_SLURM=1."""

import os
import signal
import sys

import pytest

from hpcnas.runs.run import Run
from tests.cluster.held_back import FREE_TRIALS, HOLD, TRAINER
from tests.cluster.two_nodes import NODES, Cluster
from tests.launching import ROOT, processes_of, rank_of, rows, wait_until

pytestmark = pytest.mark.skipif(not os.environ.get("HPCNAS_TEST_SLURM"), reason="needs Slurm and root")

ON_BOTH = "--nodes=2", "--ntasks=3"  # rank 0 and a worker on the first, and a worker on the second
TRIALS = 16


@pytest.fixture(scope="module")
def cluster():
    cluster = Cluster({"PYTHONPATH": str(ROOT), "PYTHON": sys.executable, "LEAST_RUN_S": "0"})
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.stop()


class Job:
    def __init__(self, cluster, folder, script, options, words):
        self._cluster, self.folder = cluster, folder
        command = "sbatch", "--parsable", *options, f"slurm/{script}.sbatch", *words
        self.id = cluster.run(*command, cwd=folder, env={"MARK": str(folder)}).stdout.strip()
        self.out = folder / f"results/job-{self.id}"

    def trials(self):
        return rows(self.out / "trials.csv") if (self.out / "trials.csv").exists() else []

    def log(self):
        return "".join(log.read_text() for log in self.folder.glob("*.out"))

    def facts(self, name):
        """Returns the values that Slurm gives for a field, which differ only among an array's tasks."""
        words = self._cluster.run("scontrol", "show", "job", self.id).stdout.split()
        return {word.partition("=")[2] for word in words if word.startswith(f"{name}=")}

    def wait_until(self, condition):
        """Fails at once if the job ends first."""
        wait_until(lambda: condition() or not self._is_queued(), 0.5)
        assert condition(), self.log()

    def wait_for_the_end(self, state="COMPLETED"):
        wait_until(lambda: not self._is_queued(), 0.5)
        assert self.facts("JobState") == {state}, self.log()

    def _is_queued(self):
        return bool(self._cluster.run("squeue", "-h", "-j", self.id).stdout)


@pytest.fixture
def submit(cluster, stripes, tmp_path):
    (tmp_path / "slurm").symlink_to(ROOT / "slurm")

    def sbatch(script, *options, words=("--trainer", TRAINER, "--trials", TRIALS)):
        return Job(cluster, tmp_path, script, options, ("--data", stripes, *words))

    yield sbatch
    cluster.run("scancel", "--partition=all")


@pytest.fixture
def held(submit, tmp_path):
    """A job on both nodes, which has finished some trials and has others under way."""
    (tmp_path / HOLD).touch()
    job = submit("cpu", *ON_BOTH)
    job.wait_until(lambda: len(job.trials()) == FREE_TRIALS)
    return job


def assert_that_it_continues(job, before):
    job.wait_until(lambda: job.facts("Restarts") != {"0"})
    (job.folder / HOLD).unlink()
    job.wait_for_the_end()
    after = job.trials()
    assert after[: len(before)] == before and sorted(int(row["trial"]) for row in after) == [*range(TRIALS)]
    assert "Continuing" in job.log() and rows(job.out / "summary.csv")[0]["role"] == "winner"


def test_a_real_search_across_both_nodes(submit):
    job = submit("cpu", *ON_BOTH, words=("--trials", 2, "--max-flops", "60k", "--batch", 32, "--epochs", 3))
    job.wait_for_the_end()
    assert {row["device"].partition(":")[0] for row in job.trials()} == set(NODES)
    assert float(rows(job.out / "summary.csv")[0]["test_accuracy"]) > 0.9


def test_a_warned_job_requeues_itself_and_finishes(cluster, held):
    before = held.trials()
    cluster.run("scancel", "--signal=USR1", held.id)  # as the script's --signal does: not to the shell
    assert_that_it_continues(held, before)
    assert "stopped by" in held.log() and not list(held.folder.glob(".slurm-*"))


def test_a_job_requeues_itself_when_a_rank_is_killed(held):
    before = held.trials()
    ranks = (pid for pid, command in processes_of(held.folder).items() if "\0hpcnas\0" in command)
    os.kill(next(pid for pid in ranks if rank_of(pid) == 2), signal.SIGKILL)
    assert_that_it_continues(held, before)


@pytest.mark.parametrize("node", NODES, ids=["rank 0's", "a worker's"])
def test_after_the_loss_of_a_node_the_job_finishes_with_nothing_lost(cluster, held, node):
    before = held.trials()
    try:
        cluster.power_off(node)
    finally:
        cluster.power_on(node)
    assert_that_it_continues(held, before)


def test_a_cancelled_job_stays_cancelled(cluster, held):
    cluster.run("scancel", held.id)
    held.wait_for_the_end("CANCELLED")
    assert held.facts("Restarts") == {"0"}


@pytest.mark.parametrize(
    ("script", "options", "gpus"),
    [
        ("gpu-node", ["--nodelist=node1"], {"node1": 4}),
        ("gpu-nodes", ["--nodes=2", "--gres=gpu:2", "--ntasks-per-node=3"], {"node1": 2, "node2": 2}),
    ],
)
def test_each_worker_gets_a_gpu_of_its_own(submit, script, options, gpus):
    job = submit(script, *options)
    job.wait_for_the_end()
    used = {(row["rank"], row["device"]) for row in job.trials()}
    assert sorted(device for _, device in used) == [
        f"{node}:gpu{n}" for node in gpus for n in range(gpus[node])
    ]


def test_the_array_gives_each_strategy_and_seed_a_run(submit):
    job = submit("compare", "--array=0,5", words=("--trainer", TRAINER, "--trials", 3))
    job.wait_for_the_end()
    settings = [Run(job.out.with_name(f"job-{job.id}_{task}")).info.settings for task in (0, 5)]
    assert [(each["strategy"], each["seed"]) for each in settings] == [("guided", 0), ("random", 1)]


def test_the_doctor_finds_a_folder_that_is_not_shared(cluster, tmp_path):
    launch = "salloc", "--nodes=2", "--ntasks=2", "--mem-per-cpu=500", "srun", "--mpi=pmi2"
    doctor = sys.executable, "-m", "hpcnas", "doctor", "--out", cluster.local / "run"
    ended = cluster.run(*launch, *doctor, cwd=tmp_path, check=False)
    assert ended.returncode == 1 and "one training step: ok" in ended.stdout, ended
    (fault,) = (line for line in ended.stdout.splitlines() if line.startswith("Fault"))
    assert f"on node2, {cluster.local} is not shared" in fault and "has 0.5 GiB of memory" in ended.stdout


def test_a_launcher_without_mpi_is_refused_also_from_an_interactive_shell(cluster, tmp_path):
    command = "srun", "--mpi=none", "-n", 3, sys.executable, "-m", "hpcnas"
    ended = cluster.run(*command, cwd=tmp_path, env={"SLURM_PTY_PORT": "1"}, check=False)
    assert ended.returncode == 2 and ended.stderr.count("rank 0 of 1") == 1
