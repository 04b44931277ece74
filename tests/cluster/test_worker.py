"""A worker with a real trainer process, and several jobs in it at once."""

import json
import os
import time
from contextlib import closing
from pathlib import Path

import pytest

from hpcnas.cluster.devices import own_cores, place
from hpcnas.cluster.local import LocalPool
from hpcnas.cluster.protocol import Finished, Key, Lend, Order, Ready, Setup
from hpcnas.cluster.worker import Worker
from hpcnas.data import DataOptions
from hpcnas.training.job import CandidateJob, FullJob, Outcome
from hpcnas.training.recipes import RECIPES
from tests.pretend import TRAINER


class RoomForTwo:
    """Runs out of memory if a job's share of it is under a half."""

    model = "pretend"

    def __init__(self, *_):
        pass

    def run(self, job, report):
        time.sleep(0.05)
        return Outcome("out_of_memory" if job.memory_share < 0.5 else "ok")


def statuses(texts, monkeypatch, column="status", **instructions):
    monkeypatch.setenv("PRETEND", json.dumps(instructions))
    found = {}
    with closing(LocalPool(time.monotonic(), workers=1)) as pool:
        pool.start(Setup(Path(), DataOptions(), slots=3, hang_s=2, trainer=TRAINER))
        while len(found) < len(texts):
            assert pool.now() < 100
            for rank, report in pool.receive(0.1):
                if isinstance(report, Ready):
                    for number, text in enumerate(texts):
                        pool.send(
                            rank, Order(Key("search", number), CandidateJob(text, RECIPES["default"], 1))
                        )
                elif isinstance(report, Finished):
                    found[texts[report.key.number]] = getattr(report.outcome, column)
    return found


def test_only_the_job_that_crashes_alone_is_blamed(monkeypatch):
    found = statuses(["a", "b", "c"], monkeypatch, seconds=0.3, always={"b": "segfault"})
    assert found == {"a": "ok", "b": "crashed", "c": "ok"}


def test_a_hang_does_not_take_its_neighbours(monkeypatch):
    assert statuses(["a", "b"], monkeypatch, always={"a": "hang"}) == {"a": "hung", "b": "ok"}


def test_running_out_of_memory_in_company_earns_a_try_alone(monkeypatch, tmp_path):
    found = statuses(
        ["a", "b", "c"], monkeypatch, seconds=0.3, faults=["out_of_memory"], scratch=str(tmp_path)
    )
    assert set(found.values()) == {"ok"} and (tmp_path / "fault-0").exists()


def test_after_running_out_of_memory_together_fewer_jobs_run_at_once():
    setup = Setup(Path(), DataOptions(), slots=4, trainer="tests.cluster.test_worker:RoomForTwo")
    trainers = set()
    with closing(Worker(setup, place(0, [own_cores()], []))) as worker:
        for number in range(12):
            worker.submit(Order(Key("search", number), CandidateJob("gap", RECIPES["default"], 1)))
        outcomes = []
        while len(outcomes) < 12:
            worker.connection.poll(0.1)
            outcomes += [report.outcome for report in worker.poll() if isinstance(report, Finished)]
            trainers.add(worker.connection)
    assert {outcome.status for outcome in outcomes} == {"ok"} and len(trainers) == 2


@pytest.mark.parametrize(("needed", "status"), [(2, "ok"), (99, "out_of_memory")])
def test_a_job_that_runs_out_of_memory_is_tried_with_smaller_batches(monkeypatch, needed, status):
    assert statuses(["a"], monkeypatch, batch_halvings=needed) == {"a": status}


def test_a_trainer_is_replaced_after_its_share_of_jobs(monkeypatch):
    monkeypatch.setattr("hpcnas.cluster.worker.JOBS_A_TRAINER", 2)
    pids = statuses("abcde", monkeypatch, "validate_s", pids=True)
    assert pids["a"] == pids["b"] != pids["c"] == pids["d"] != pids["e"]


class NamesItsGpus:
    """Answers with the GPUs that it sees. With several, it fails in the way that FAULT names."""

    model = "pretend"

    def __init__(self, *_):
        self.gpus = os.environ["CUDA_VISIBLE_DEVICES"]
        self.fault = os.environ.get("FAULT") if "," in self.gpus else None
        if self.fault == "start":
            raise RuntimeError("no collectives")

    def run(self, job, report):
        time.sleep(1000 * (self.fault == "hang"))
        return Outcome("error" if self.fault else "ok", message=self.gpus)


def gpus_used(worker, lent_gpus):
    worker.submit(Order(Key("final", 0), FullJob("gap", RECIPES["default"], 1, lent_gpus=lent_gpus)))
    while not (finished := [report for report in worker.poll() if isinstance(report, Finished)]):
        assert not worker.retired
        worker.connection.poll(0.1)
    return finished[0].outcome.status, finished[0].outcome.message


@pytest.mark.parametrize(("fault", "gpus"), [("", "4,5"), ("start", "4"), ("error", "4"), ("hang", "4")])
def test_a_worker_borrows_gpus_for_one_job_and_goes_on_alone_after_a_fault(monkeypatch, fault, gpus):
    monkeypatch.setenv("FAULT", fault)
    setup = Setup(Path(), DataOptions(), hang_s=2, trainer="tests.cluster.test_worker:NamesItsGpus")
    with closing(Worker(setup, place(0, [own_cores()] * 2, ["4", "5"]))) as worker:
        assert gpus_used(worker, ("5",)) == ("ok", gpus)
        assert gpus_used(worker, ()) == ("ok", "4")


def test_a_worker_that_lends_its_gpu_ends_its_trainer_until_the_next_order():
    setup = Setup(Path(), DataOptions(), trainer="tests.cluster.test_worker:NamesItsGpus")
    with closing(Worker(setup, place(1, [own_cores()] * 2, ["4", "5"]))) as worker:
        gpus_used(worker, ())
        before = worker.connection
        worker.submit(Lend())
        assert before.closed and not worker.connection.poll(2)
        assert gpus_used(worker, ()) == ("ok", "5")
