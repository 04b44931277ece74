"""Search spaces: which architectures a strategy may propose, and how they vary."""

from hpcnas.spaces.choices import Choices
from hpcnas.spaces.default import DefaultSpace
from hpcnas.spaces.evolution import EvolutionSpace
from hpcnas.spaces.loading import load_subclass
from hpcnas.spaces.metabuilder import MetabuilderSpace
from hpcnas.spaces.space import Limits, Space

SPACES: dict[str, type[Space]] = {
    "default": DefaultSpace,
    "metabuilder": MetabuilderSpace,
    "async-evolution": EvolutionSpace,
}

__all__ = ["SPACES", "Choices", "Limits", "Space", "resolve"]


def resolve(name: str) -> type[Space]:
    """Returns the class of a space. `name` is one of SPACES, or a user's module:Class."""
    return SPACES.get(name) or load_subclass(name, Space, SPACES)
