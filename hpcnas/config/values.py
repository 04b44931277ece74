"""Reads the values of settings as people type them."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from hpcnas.architecture import parse
from hpcnas.architecture.text import read_number
from hpcnas.durations import parse_duration
from hpcnas.errors import InputError
from hpcnas.spaces import Choices

NO_BASELINE = "none"
BACKBONES = ("facebook/dinov2-small", "timm/resnet18.a1_in1k")  # what --pretrained alone stands for
_MOST_CHOICES = 64


def _seconds(value: Any) -> Any:
    return parse_duration(value) if isinstance(value, str) else value


def _latency(value: Any) -> Any:
    """Reads 2ms, 0.5 ms, 300us and 1s. Python and config files may also give seconds as a number."""
    if not isinstance(value, str):
        return value
    if not (match := re.fullmatch(r"(\d+\.?\d*|\.\d+) *([mu\u00b5\u03bc]?)s", value.strip().lower())):
        raise ValueError(f"{value!r} is not a time with a unit, such as 2ms or 300us")
    return float(match[1]) / {"": 1, "m": 1e3}.get(match[2], 1e6)


def _count(value: Any) -> Any:
    """Reads 100000, 100,000, 100k, 1.5M and 1e5."""
    if isinstance(value, bool):
        raise ValueError("it should be a number")
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"(\d{1,3}(?:[,_]\d{3})+|\d+\.?\d*(?:e\+?\d\d?)?) ?([kmg]?)", value.strip().lower())
    if not match:
        raise ValueError(f"{value!r} is not a whole number such as 5000, 100k or 1.5M")
    return round(float(match[1].replace(",", "")) * 1000 ** " kmg".index(match[2] or " "), 3)


def _size(value: Any) -> Any:
    """Reads 64 and 64x48."""
    sides = str(value).lower().split("x") if not isinstance(value, list | tuple) else value
    return sides * 2 if len(sides) == 1 else sides


def _choices(given: Any) -> Any:
    """Reads a dictionary in which each choice has a list, one value, or text with commas."""
    if not isinstance(given, dict):
        raise ValueError("it should be a dictionary")
    found = {}
    for name, values in given.items():
        if name not in Choices._fields:
            raise ValueError(f"there are choices of {', '.join(Choices._fields)}, but not of {name}")
        texts = map(str, values) if isinstance(values, list | tuple) else str(values).strip("[] ").split(",")
        try:
            found[name] = list(dict.fromkeys(read_number(name, text) for text in texts))
        except InputError as error:
            raise ValueError(str(error)) from None
        if not 0 < len(found[name]) <= _MOST_CHOICES:
            raise ValueError(f"{name} needs from 1 to {_MOST_CHOICES} values")
    return found


def _baseline(text: Any) -> str:
    return NO_BASELINE if str(text).strip().lower() == NO_BASELINE else str(parse(str(text)))


def _texts(value: Any) -> Any:
    """Reads a list of texts or paths, or a single one."""
    values = value if isinstance(value, list | tuple) else [value]
    return [os.fspath(item) if isinstance(item, Path) else item for item in values]


def _backbones(value: Any) -> Any:
    """Reads names or paths. An empty list, or true, stands for the built-in ones."""
    if value is None or value is False:
        return None
    names = BACKBONES if value is True else _texts(value) or BACKBONES
    return list(dict.fromkeys(os.path.expanduser(name) for name in map(str, names)))  # noqa: PTH111


Count = Annotated[int, BeforeValidator(_count), Field(gt=0)]
Seconds = Annotated[float, BeforeValidator(_seconds), Field(gt=0)]
Latency = Annotated[float, BeforeValidator(_latency), Field(gt=0)]
Epochs = Annotated[float, Field(gt=0, le=1e6)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
UserPath = Annotated[str, AfterValidator(os.path.expanduser)]
UserPaths = Annotated[list[UserPath], BeforeValidator(_texts)]
Backbones = Annotated[list[str] | None, BeforeValidator(_backbones)]
ImageSize = Annotated[tuple[Count, Count], BeforeValidator(_size)]
ArchitectureText = Annotated[str, BeforeValidator(lambda text: str(parse(text)))]
BaselineText = Annotated[str, BeforeValidator(_baseline)]
ChoiceLists = Annotated[dict[str, list], BeforeValidator(_choices)]
