"""Genes: the arguments of a block, with the values that its text accepts and that a search tries."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, field
from typing import Any, NamedTuple, get_args

from hpcnas.errors import InputError

ValueLists = Mapping[str, Sequence]  # the lists of values that a space offers, by their names in --choose
LIST_NAMES = ("filters", "k", "units", "dropout")  # the lists from which a gene can take its choices


class Gene(NamedTuple):
    """Describes one argument of a block."""

    low: float | None = None
    high: float | None = None
    choices: tuple | str = ()
    always_written: bool = False
    kind: Any = None  # its annotation
    default: Any = MISSING

    def values(self, offered: ValueLists) -> Sequence:
        """Returns the values that a search tries."""
        return offered[self.choices] if isinstance(self.choices, str) else self.choices

    @property
    def words(self) -> dict[str, Any]:
        """Returns the values of a Literal or a bool, by their text. A number has none."""
        return {
            str(value).lower(): value for value in get_args(self.kind) or (False, True) * (self.kind is bool)
        }

    def read(self, name: str, text: str) -> Any:
        """Converts the text of a number or a word. Raises InputError, saying what is allowed."""
        if self.words:
            if text not in self.words:
                raise InputError(f"{name} must be one of {', '.join(self.words)}")
            return self.words[text]
        assert self.low is not None and self.high is not None
        try:
            value = self.kind(text)
        except ValueError:
            value = math.nan
        if not self.low <= value <= self.high:
            whole = "whole " * (self.kind is int)
            raise InputError(f"{name} must be a {whole}number from {self.low:g} to {self.high:g}")
        return value


def gene(
    low: float | None = None,
    high: float | None = None,
    *,
    default: Any = MISSING,
    choices: Sequence | str = (),
    always_written: bool = False,
) -> Any:
    """Declares an argument of a block.

    Args:
        low: The smallest number that the text accepts.
        high: The largest one.
        default: The value that the text may leave out.
        choices: The values that the default space tries, or the name of one of that space's own lists:
            "filters", "k", "units" or "dropout". Without any, a search leaves the gene at its default.
        always_written: Whether the text spells out the gene's name and value even at its default.
    """
    listed = choices if isinstance(choices, str) else tuple(choices)
    return field(default=default, metadata={"gene": Gene(low, high, listed, always_written)})


def nearest(values: Sequence, value: float, step: int = 0) -> Any:
    """Returns the closest of the values, or the one that many places above it in size."""
    ordered = sorted(values)
    place = min(range(len(ordered)), key=lambda place: abs(ordered[place] - value))
    return ordered[max(0, min(place + step, len(ordered) - 1))]
