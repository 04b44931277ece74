import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import hpcnas
from tests.launching import ROOT, rows

IMAGES = np.zeros((60, 8, 8), np.uint8)

SCRIPT = """
import json, pathlib
import numpy as np
from mpi4py import MPI
import hpcnas

labels = np.arange(200) % 2
images = np.random.default_rng(0).random((200, 8, 8)) / 2 + labels[:, None, None] / 2
found = {}
try:
    found["first"] = hpcnas.search(images, labels, trials=0)
except hpcnas.InputError as error:
    found["first"] = str(error)
test = images[:20], labels[:20]
result = hpcnas.search(
    images[20:], labels[20:], test=test, trials=1, max_flops=60_000, epochs=20, out=pathlib.Path("run")
)
model = result and result.model
found["second"] = result and [result.test_accuracy, np.mean(model.predict(test[0]) == test[1].astype(str))]
pathlib.Path(f"{MPI.COMM_WORLD.rank}.json").write_text(json.dumps(found))
"""


def mpirun(script):
    Path("script.py").write_text(script)
    command = [Path(sys.executable).with_name("mpirun"), "-n", "2", sys.executable, "script.py"]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def test_under_mpirun_rank_zero_gets_the_error_and_then_the_result():
    ended = mpirun(SCRIPT)
    assert ended.returncode == 0, ended.stderr
    leader, worker = (json.loads(Path(f"{rank}.json").read_text()) for rank in (0, 1))
    assert "--trials 0 is wrong" in leader["first"]
    assert leader["second"] == [1, 1]
    assert worker == {"first": None, "second": None}
    assert Path("run/report.html").is_file()


def test_an_uncaught_error_ends_the_ranks_that_wait_in_the_next_search():
    ended = mpirun("import hpcnas\nhpcnas.search('nowhere')\nhpcnas.search()")
    assert ended.returncode != 0
    assert ended.stderr.count("No data at 'nowhere'") == 1


@pytest.mark.usefixtures("undrawn")
def test_a_finished_run_is_returned_in_any_thread(simulate, capsys):
    run = simulate()
    images = np.random.default_rng(0).integers(0, 256, (60, 28, 28), np.uint8)
    handler = signal.getsignal(signal.SIGINT)
    with ThreadPoolExecutor() as threads:
        result = threads.submit(hpcnas.search, images, [*"abc"] * 20, out="run", quiet=True).result()
    winner = run.history.finished("final")[run.history.winner]
    assert result == hpcnas.Result(
        run.path, winner.architecture, winner.params, winner.flops, 0.95, 0.9, "accuracy", 0.9
    )
    assert signal.getsignal(signal.SIGINT) is handler
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        ((IMAGES,), {}, "needs labels"),
        ((IMAGES, [0, 1]), {}, "60 train images"),
        (("sample", [0, 1]), {}, "`labels` goes with an array"),
        ((), {"max_param": 5}, "no setting 'max_param'"),
        ((), {"time": "soon"}, "not a time"),
    ],
)
def test_bad_arguments_are_named_and_leave_nothing(arguments, settings, message):
    with pytest.raises(hpcnas.InputError, match=message):
        hpcnas.search(*arguments, **settings)
    assert not any(Path().iterdir())


def test_importing_is_light_and_search_stays_a_function():
    script = (
        "import sys, hpcnas; assert 'numpy' not in sys.modules;"
        "import hpcnas.workflow.entry; assert callable(hpcnas.search);"
        "assert not {'jax', 'matplotlib', 'onnx', 'mpi4py'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


OWN_MESSAGES = """
import hpcnas
from mpi4py import MPI

world = MPI.COMM_WORLD
sent = [world.isend(f"{tag} from {world.rank}", 1 - world.rank, tag) for tag in range(3)]
hpcnas.search(trials=2, out="run", trainer="tests.pretend:Trainer", quiet=True)
assert [world.recv(tag=tag) for tag in range(3)] == [f"{tag} from {1 - world.rank}" for tag in range(3)]
MPI.Request.waitall(sent)
"""


def test_a_scripts_own_messages_pass_a_search_untouched(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    ended = mpirun(OWN_MESSAGES)
    assert ended.returncode == 0, ended.stderr
    assert len(rows(Path("run/trials.csv"))) == 2
