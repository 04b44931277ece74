"""Runs hpcnas as a user does."""

import csv
import json
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
MPIRUN = shlex.split(os.environ.get("HPCNAS_TEST_MPIRUN", str(Path(sys.executable).with_name("mpirun"))))


def start(*words, ranks=None, pretend=None, env=None, cwd=None):
    launcher = [*MPIRUN, "-n", str(ranks)] if ranks else []
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PRETEND": json.dumps(pretend or {}, default=str)}
    trainer = ["--trainer", "tests.pretend:Trainer"] if pretend is not None else []
    return subprocess.Popen(
        [*launcher, sys.executable, "-m", "hpcnas", *map(str, words), *trainer],
        env=environment | (env or {}),
        cwd=cwd,
        text=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )


def finish(process, status=0):
    try:
        out, err = process.communicate(timeout=400)
    finally:
        process.kill()
    assert process.returncode == status, out + err
    return out, err


def hpcnas(*words, status=0, **how):
    return finish(start(*words, **how), status)


def rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def wait_until(condition, every_s=0.02):
    ends = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < ends
        time.sleep(every_s)


def rank_of(pid):
    found = re.search(rb"\0(?:PMI|OMPI_COMM_WORLD)_RANK=(\d+)", Path(f"/proc/{pid}/environ").read_bytes())
    return found and int(found[1])


def fake_command(folder, name, script):
    """Writes a shell script that stands in for a program, and returns a PATH on which it comes first."""
    (folder / "bin").mkdir(exist_ok=True)
    (folder / "bin" / name).write_text(f"#!/bin/bash\n{script}\n")
    (folder / "bin" / name).chmod(0o755)
    return f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"


def processes_of(out):
    """The ids and command lines of the live processes that were started for the run in this folder."""
    found = {}
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if str(out).encode() in (entry / "environ").read_bytes():
                found[int(entry.name)] = (entry / "cmdline").read_text()
        except OSError:
            continue
    return found
