"""Loads a space or a strategy that is named as module:Class."""

import pkgutil
from collections.abc import Iterable

from hpcnas.errors import InputError, reason_for


def load_subclass[Base](name: str, base: type[Base], built_in: Iterable[str]) -> type[Base]:
    """Imports the class with this name. `built_in` are the names that an error message offers instead."""
    noun, package = base.__name__.lower(), base.__module__.rpartition(".")[0]
    if ":" not in name:
        raise InputError(f"there is no {noun} {name!r}: choose from {', '.join(built_in)}, or module:Class")
    try:
        kind = pkgutil.resolve_name(name)
    except Exception as error:  # the user's code can raise anything
        raise InputError(f"cannot load the {noun} {name}: {reason_for(error)}") from None
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise InputError(f"{name} is not a subclass of {package}.{base.__name__}")
    return kind
