"""Reads settings from a TOML file."""

import tomllib
from pathlib import Path
from typing import Any

from hpcnas.config.settings import TABLE_FLAGS
from hpcnas.errors import InputError


def read_config(path: str) -> dict[str, Any]:
    """Returns the file's values by the names of their settings."""
    try:
        content = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the config file {path}: {error}") from None
    if isinstance(content.get("time"), int | float):
        raise InputError(f'time in {path} needs a unit and quotes, as in time = "10m"')
    for table in TABLE_FLAGS:
        if not isinstance(content.get(table, {}), dict):
            raise InputError(f"{table} in {path} must be a table, under a line that reads [{table}]")
    return {name.replace("-", "_"): value for name, value in content.items()}
