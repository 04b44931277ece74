"""Reads and writes the JSON files that carry a format version: run.json and model.json."""

import json
from pathlib import Path
from typing import Any

from hpcnas.errors import InputError

FORMAT = 2


def read_versioned(path: Path) -> dict[str, Any]:
    """Returns a file's content, and refuses a format that is newer than this release."""
    try:
        content = json.loads(path.read_bytes())
        version = int(content["format"])
    except ValueError, KeyError, TypeError:
        raise InputError(f"{path} is damaged, or was not written by hpcnas") from None
    if version > FORMAT:
        raise InputError(f"{path} has format {version}, and this hpcnas reads up to {FORMAT}: upgrade it")
    return content


def versioned(content: dict[str, Any]) -> bytes:
    """Returns the content as the text of a file of today's format."""
    return json.dumps(content | {"format": FORMAT}, indent=2).encode() + b"\n"
