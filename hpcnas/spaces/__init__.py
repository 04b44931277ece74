"""Search spaces: which architectures a strategy may propose, and how they vary."""

import pkgutil

from hpcnas.architecture import Task
from hpcnas.errors import InputError, reason_for
from hpcnas.spaces.choices import Choices
from hpcnas.spaces.default import DefaultSpace
from hpcnas.spaces.evolution import EvolutionSpace
from hpcnas.spaces.metabuilder import MetabuilderSpace
from hpcnas.spaces.space import Limits, Space

SPACES: dict[str, type[Space]] = {
    "default": DefaultSpace,
    "metabuilder": MetabuilderSpace,
    "async-evolution": EvolutionSpace,
}

__all__ = ["SPACES", "Choices", "Limits", "Space", "create", "resolve"]


def resolve(name: str) -> type[Space]:
    """Returns the class of a space. `name` is one of SPACES, or a user's module:Class."""
    if name in SPACES:
        return SPACES[name]
    if ":" not in name:
        raise InputError(f"there is no space {name!r}: choose from {', '.join(SPACES)}, or module:Class")
    try:
        kind = pkgutil.resolve_name(name)
    except Exception as error:  # the user's code can raise anything
        raise InputError(f"cannot load the space {name}: {reason_for(error)}") from None
    if not (isinstance(kind, type) and issubclass(kind, Space)):
        raise InputError(f"{name} is not a subclass of hpcnas.spaces.Space")
    return kind


def create(name: str, task: Task, limits: Limits = Limits()) -> Space:  # noqa: B008
    """Builds the space with this name for one task."""
    return resolve(name)(task, limits)
