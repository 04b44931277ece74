import math
import os

import pytest

from hpcnas.errors import InputError
from hpcnas.runs import journal


def test_whatever_is_written_is_read_back_exactly(tmp_path):
    path = tmp_path / "journal.jsonl"
    values = [0.1 + 0.2, 5e-324, math.inf, 2**70, None, "café\n\u2028", os.fsdecode(b"caf\xe9.csv")]
    events = [{"event": "clock", "value": each} for each in values]
    journal.Journal(path).append(events, durable=False)
    assert list(journal.read(path)) == events


def test_a_damaged_line_is_named(tmp_path):
    (path := tmp_path / "journal.jsonl").write_text('{"at_s":1}\n\n{"at_s":\n{"at_s":2}\n')
    with pytest.raises(InputError, match="line 3 of"):
        list(journal.read(path))
