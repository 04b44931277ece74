"""The append-only record of a run, one JSON object a line. Everything else can be rebuilt from it."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from hpcnas.errors import InputError

Event = dict[str, Any]


def read(path: Path) -> Iterator[Event]:
    """A last line without its line end was torn by a kill, or is being written now, and is left out."""
    if not path.exists():
        return
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if line.endswith(b"\n") and line.strip():
                try:
                    yield _parse(line)
                except ValueError:
                    raise InputError(
                        f"line {number} of {path} is damaged: mend or delete that line"
                    ) from None


def _parse(line: bytes) -> Event:
    try:
        return from_json(line)  # three times as fast, but it refuses a file's name that is not Unicode
    except ValueError:
        return json.loads(line)


class Journal:
    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("a+b") as file:
            file.seek(0)
            file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))

    def append(self, events: list[Event], durable: bool) -> None:
        """A durable write outlasts a power cut; any write outlasts a kill."""
        with self._path.open("a", encoding="utf-8") as file:
            file.writelines(json.dumps(event, separators=(",", ":")) + "\n" for event in events)
            if durable:
                file.flush()
                os.fsync(file.fileno())
