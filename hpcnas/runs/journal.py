"""The append-only record of a run, one JSON object a line. Everything else can be rebuilt from it."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, TypeAdapter

from hpcnas.errors import InputError
from hpcnas.runs.events import Event


def read(path: Path) -> Iterator[Event]:
    """Yields the events. A last line without its line end was torn by a kill, and is left out."""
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


class Journal:
    """Appends to a journal. Opening it cuts a torn last line off."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("a+b") as file:
            file.seek(0)
            file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))

    def append(self, events: Sequence[Event], durable: bool) -> None:
        """Adds the events. A durable write outlasts a power cut; any write outlasts a kill."""
        with self._path.open("a", encoding="utf-8") as file:
            file.writelines(
                json.dumps(event, separators=(",", ":"), default=_content) + "\n" for event in events
            )
            if durable:
                file.flush()
                os.fsync(file.fileno())


@cache
def _reader() -> TypeAdapter[Event]:
    return TypeAdapter(Annotated[Event, Field(discriminator="event")])


def _parse(line: bytes) -> Event:
    try:
        return _reader().validate_json(line)
    except ValueError:  # the quick parser refuses a file's name that is not Unicode
        return _reader().validate_python(json.loads(line))


def _content(value: Any) -> dict[str, Any]:
    """Returns a dataclass's fields, the event's kind first, less those that are empty by default and now."""
    own, optional = vars(value), _empty_by_default(value.__class__)
    kept = {name: own[name] for name in own if name not in optional or own[name] not in (None, ())}
    return {"event": own["event"]} | kept if "event" in own else kept


@cache
def _empty_by_default(kind: type) -> frozenset[str]:
    return frozenset(field.name for field in fields(kind) if field.default in (None, ()))
