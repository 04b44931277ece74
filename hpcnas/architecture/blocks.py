"""The user's own blocks. None can be registered yet."""

import importlib
from collections.abc import Sequence

from hpcnas.architecture.network import Architecture


def import_modules(names: Sequence[str], search_path: Sequence[str] = ()) -> None:
    for name in names:
        importlib.import_module(name)


def user_modules() -> list[str]:
    return []


def modules_of(architecture: Architecture) -> dict[str, str]:
    return {}
