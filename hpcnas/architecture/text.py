"""Reads an architecture's one line of text. `str(architecture)` writes it."""

import math
import re
from dataclasses import MISSING, fields
from functools import lru_cache
from typing import Any, get_args

from hpcnas.architecture.layers import LAYERS, Layer
from hpcnas.architecture.network import Architecture, Learning
from hpcnas.errors import InputError

MAX_WINDOW = 1024
MAX_WIDTH = 1_000_000

_TERM = re.compile(r"([a-z_]\w*+)\s*+(?:\(([^()]*)\)|(?!\())[\s,]*")
_SETTINGS = [field.name for field in fields(Learning)]
# Argument name: type, and the range it must lie in.
_NUMBERS: dict[str, tuple[type, float, float]] = {
    **dict.fromkeys(["filters", "units"], (int, 1, MAX_WIDTH)),
    **dict.fromkeys(["k", "size", "stride", "pool"], (int, 1, MAX_WINDOW)),
    **dict.fromkeys(["p", "dropout"], (float, 0, 0.99)),
    "lr": (float, 1e-30, 1e30),
    "wd": (float, 0, 1000),
    "flip": (float, 0, 1),
    "warp": (float, 0, 0.5),
    **dict.fromkeys(["shift", "cutout"], (int, 0, MAX_WINDOW)),
}


@lru_cache(maxsize=4096)
def parse(text: str) -> Architecture:
    """Raises InputError, naming the term that is wrong."""
    text = text.strip().lower()
    if not text:
        raise InputError("the architecture is empty; try 'conv(32,k=3) maxpool(2) dense(128)'")
    layers: list[Layer] = []
    settings: dict[str, Any] = {}
    position = 0
    while position < len(text):
        term = _TERM.match(text, position)
        if not term:
            raise InputError(
                f"cannot read the architecture from {text[position:][:40]!r}: check its brackets"
            )
        position = term.end()
        word, arguments = term[1], term[2] or ""
        try:
            if word in settings:
                raise InputError("it is given twice")
            if word in _SETTINGS:
                settings[word] = read_number(word, arguments.strip())
            else:
                layers.append(_read_layer(word, arguments))
        except InputError as error:
            raise InputError(f"in the architecture, {term[0].strip()!r} is wrong: {error}") from None
    return Architecture(tuple(layers), Learning(**settings))


@lru_cache(maxsize=4096)
def _read_layer(word: str, arguments: str) -> Layer:
    if word not in LAYERS:
        raise InputError(f"the known words are {', '.join([*LAYERS, *_SETTINGS])}")
    known = {field.name: field for field in fields(LAYERS[word])}
    values: dict[str, Any] = {}
    for position, argument in enumerate(filter(str.strip, arguments.split(","))):
        name, _, value = (part.strip() for part in argument.rpartition("="))
        name = name or dict(enumerate(known)).get(position, "")
        if name not in known:
            raise InputError(f"{word} takes {', '.join(known) or 'no arguments'}")
        if name in values:
            raise InputError(f"{name} is given twice")
        choices = get_args(known[name].type)
        if choices and value not in choices:
            raise InputError(f"{name} must be one of {', '.join(choices)}")
        values[name] = value if choices else read_number(name, value)
    for name, field in known.items():
        if name not in values and field.default is MISSING:
            raise InputError(f"{word} needs its {name}")
    return LAYERS[word](**values)


def read_number(name: str, text: str) -> float:
    kind, low, high = _NUMBERS[name]
    try:
        value = kind(text)
    except ValueError:
        value = math.nan
    if not low <= value <= high:
        raise InputError(f"{name} must be a {'whole ' * (kind is int)}number from {low:g} to {high:g}")
    return value
