import math
import os

import pytest

from hpcnas.errors import InputError
from hpcnas.planning.plan import Plan
from hpcnas.runs import journal
from hpcnas.runs.events import Budget, WarmStart
from tests.simulating import order


def test_whatever_is_written_is_read_back_exactly(tmp_path):
    path = tmp_path / "journal.jsonl"
    evaluations = [("gap", fitness) for fitness in (0.1 + 0.2, 5e-324, math.inf, None)]
    sources = ["café\n\u2028", os.fsdecode(b"caf\xe9.csv")]
    events = [WarmStart(at_s=1, source=source, evaluations=evaluations) for source in sources]
    events += [
        order(2**70, lenders=(2, 3)),
        Budget(at_s=2, plan=Plan(None, 40, None, 2.5, choices={"shift": [1]})),
    ]
    journal.Journal(path).append(events, durable=False)
    assert list(journal.read(path)) == events


def test_a_damaged_line_is_named(tmp_path):
    (path := tmp_path / "journal.jsonl").write_text('{"event":"clock","at_s":1}\n\n{"at_s":\n{"at_s":2}\n')
    with pytest.raises(InputError, match="line 3 of"):
        list(journal.read(path))
