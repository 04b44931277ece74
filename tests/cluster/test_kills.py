"""Kills at random moments. HPCNAS_TEST_KILLS=200 makes it the full campaign."""

import os
import re
import signal
import time
from collections import Counter
from contextlib import suppress
from random import Random

import pytest

from hpcnas.runs import journal
from hpcnas.strategies import STRATEGIES
from tests.launching import hpcnas, processes_of, rank_of, rows, start, wait_until

KILLS = int(os.environ.get("HPCNAS_TEST_KILLS", "6"))
RUNS = list(STRATEGIES) * max(1, KILLS // 60) if len(STRATEGIES) * 2 <= KILLS else ["evolution"]
VICTIMS = ("job", "rank 0", "worker", "trainer")


def victims(kind, out, random):
    everyone = processes_of(out)
    if kind == "trainer":
        chosen = [pid for pid, command in everyone.items() if "cluster.child" in command]
    else:
        ranks = {pid: rank_of(pid) for pid in everyone}
        chosen = [
            pid for pid, rank in ranks.items() if rank is not None and (rank == 0) == (kind == "rank 0")
        ]
    return list(everyone) if kind == "job" else random.sample(chosen, min(1, len(chosen)))


def lines_of(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0


def ends_with_done(record):
    return b'"done"' in record.read_bytes().rstrip().rpartition(b"\n")[2]


@pytest.mark.parametrize(("seed", "strategy"), list(enumerate(RUNS)))
def test_no_reported_result_is_lost_or_doubled(seed, strategy, stripes, tmp_path):
    random, kills, due = Random(seed), Counter(), -(-KILLS // len(RUNS))
    out, reported, logged = tmp_path / "run", {}, set()
    record = out / "journal.jsonl"
    trials = 0
    while kills.total() < due:
        # Small extensions keep the final round and the closing writes within reach of the kills.
        if not record.exists() or ends_with_done(record):
            trials += 8
        words = "--data", stripes, "--strategy", strategy, "--trials", trials, "--out", out
        job = start(*words, ranks=random.randint(2, 4), pretend={"seconds": 0.1}, env={"MARK": str(out)})
        while job.poll() is None:
            # After some more lines of the journal, or now and then during the start.
            due_lines = lines_of(record) + random.randint(0, 12)
            wait_until(lambda: lines_of(record) >= due_lines or job.poll() is not None)  # noqa: B023
            time.sleep(random.uniform(0, 0.2))
            kind = VICTIMS[(seed + kills.total()) % len(VICTIMS)]
            with suppress(OSError):
                for pid in (struck := victims(kind, out, random)):
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
                kills[kind] += bool(struck)
                if struck and kind != "trainer":
                    break
        printed, _ = job.communicate(timeout=120)
        wait_until(lambda: not processes_of(out))

        logged |= set(re.findall(r"\] trial (\d+) ", printed))
        if (out / "trials.csv").exists():
            for row in rows(out / "trials.csv"):
                assert reported.setdefault(row["trial"], row) == row
        if record.exists() and random.random() < 0.3 and not ends_with_done(record):
            with record.open("ab") as file:
                file.write(
                    b'{"event":"result","at_s":9,"purpose":"search","trial":0,"status":"ok"}'[
                        : random.randint(1, 70)
                    ]
                )

    hpcnas(*words, ranks=3, pretend={})
    final = {row["trial"]: row for row in rows(out / "trials.csv")}
    results = [
        event.trial for event in journal.read(record) if event.event == "result" and event.purpose == "search"
    ]
    assert sorted(results) == sorted(map(int, final)) == list(range(trials))
    assert len({row["architecture"] for row in final.values()}) == trials
    assert reported.items() <= final.items() and logged <= final.keys()
    winner = rows(out / "summary.csv")[0]
    assert (
        winner["test_accuracy"] and (out / "best/weights.safetensors").read_text() == winner["architecture"]
    )
    print(strategy, dict(kills), f"{trials} trials")


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there is no core to lend")
def test_a_job_killed_while_cores_are_lent_leaves_no_helper_and_continues(stripes, tmp_path):
    words = "train", "conv(4) maxpool(2)", "--data", stripes, "--batch", 64, "--epochs", 60, "--out", tmp_path
    job = start(*words, env={"MARK": str(tmp_path)})
    wait_until(lambda: any("cpu.data_parallel" in each for each in processes_of(tmp_path).values()))
    job.kill()
    job.communicate()
    wait_until(lambda: not processes_of(tmp_path))
    hpcnas(*words)
    assert float(rows(tmp_path / "summary.csv")[0]["test_accuracy"]) > 0.9
