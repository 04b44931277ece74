"""Locks on a file system like a cluster's: it refuses flock, and cannot swap two names."""

import errno
import fcntl
import os
import signal
import subprocess
import sys
from functools import partial

import pytest

from hpcnas import locking
from hpcnas.data import cache
from hpcnas.errors import InputError, UserError
from hpcnas.runs.lock import lock_run
from tests.launching import ROOT

EXPIRY_S = 1.0
HOLD_ON_ANOTHER_NODE = f"""
import socket, sys, time
from pathlib import Path
from hpcnas import locking
from hpcnas.data import cache
from hpcnas.runs.lock import lock_run

def hold(*_):
    print(flush=True)
    sys.stdin.readline()

socket.gethostname, locking.EXPIRY_S = lambda: "another-node", {EXPIRY_S}
"""


def refuse(number, *_):
    raise OSError(number, os.strerror(number))


@pytest.fixture
def holder(monkeypatch, tmp_path):
    """Starts a process of another host, and waits until its code holds a lock."""
    monkeypatch.setattr(locking, "EXPIRY_S", EXPIRY_S)
    monkeypatch.setattr("filelock._soft._exclusive._recovery.exchange_names", lambda *_: False, raising=False)
    monkeypatch.setenv("HPCNAS_CACHE", str(tmp_path))
    started = []

    def start(code):
        command = [sys.executable, "-c", HOLD_ON_ANOTHER_NODE + code, tmp_path]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        started.append(subprocess.Popen(command, cwd=ROOT, text=True, **pipes))
        assert started[0].stdout.readline()
        return started[0]

    yield start
    started[0].kill()
    started[0].communicate()


@pytest.mark.parametrize("number", [524, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS])
def test_a_run_works_without_flock(search, monkeypatch, tmp_path, number):
    monkeypatch.setenv("HPCNAS_CACHE", str(tmp_path / "cache"))
    for call in ("flock", "lockf"):
        monkeypatch.setattr(fcntl, call, partial(refuse, number))
    run = search(trials=1)
    assert run.history.done and not list(tmp_path.rglob("*.lease"))


def test_a_second_job_is_refused_where_flock_would_let_it_in(monkeypatch, tmp_path):
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    with lock_run(tmp_path) as first:
        with pytest.raises(InputError, match="another job is running"), lock_run(tmp_path):
            pass
        first.check()


def test_a_job_that_was_suspended_for_long_loses_its_folder_and_stops(holder, tmp_path):
    other = holder("with lock_run(Path(sys.argv[1])) as lock: hold(); lock.check()")
    other.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, other.pid, os.WSTOPPED)
    with lock_run(tmp_path) as lock:
        other.send_signal(signal.SIGCONT)
        assert UserError.__name__ in other.communicate("\n")[1]
        lock.check()


def test_the_cache_outlives_a_node_that_was_killed_while_filling_it(holder, tmp_path):
    holder("cache.entry('images', [], hold)").kill()
    folder = cache.entry("images", [], lambda draft: (draft / "pixels").touch())
    assert [*tmp_path.rglob("*")] == [folder, folder / "pixels"]
