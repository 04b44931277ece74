"""Neural architecture search for image classifiers as an MPI batch job."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hpcnas.api import Result, search
    from hpcnas.errors import InputError
    from hpcnas.model import Model, load

__version__ = "0.1.0"
__all__ = ["InputError", "Model", "Result", "load", "search"]

# Imported on first use, since every rank and --help import this file.
_HOMES = {"InputError": "errors", "Model": "model", "Result": "api", "load": "model", "search": "api"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'hpcnas' has no attribute {name!r}")
    return getattr(importlib.import_module(f"hpcnas.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
