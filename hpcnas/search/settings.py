"""Everything that a user can set. Flags, the config file and run.json all use these names."""

import os
import re
import tomllib
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from hpcnas.architecture import parse
from hpcnas.architecture.text import read_number
from hpcnas.cluster.devices import Device
from hpcnas.durations import parse_duration
from hpcnas.errors import InputError
from hpcnas.spaces import SPACES, Choices
from hpcnas.strategies import STRATEGIES
from hpcnas.training.recipes import RECIPES, Recipe

if TYPE_CHECKING:
    from hpcnas.data import DataOptions

DEFAULT_STRATEGY = "guided"
NO_BASELINE = "none"
_MOST_CHOICES = 64
PRESETS = {"metabuilder": "q-lstm", "async-evolution": "evolution"}  # the space and recipe share the name


def _seconds(value: Any) -> Any:
    return parse_duration(value) if isinstance(value, str) else value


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
    sides = str(value).lower().split("x") if not isinstance(value, list | tuple) else value
    return sides * 2 if len(sides) == 1 else sides


def _choices(given: Any) -> Any:
    """Each has a list, one value, or text with commas."""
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


Count = Annotated[int, BeforeValidator(_count), Field(gt=0)]
Seconds = Annotated[float, BeforeValidator(_seconds), Field(gt=0)]
Epochs = Annotated[float, Field(gt=0, le=1e6)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
UserPath = Annotated[str, AfterValidator(os.path.expanduser)]
ImageSize = Annotated[tuple[Count, Count], BeforeValidator(_size)]
Architecture = Annotated[str, BeforeValidator(lambda text: str(parse(text)))]


def _setting(about: str, default: Any = None) -> Any:
    return Field(default, description=about)


class Settings(BaseModel):
    """A command takes a span of these fields, so their order matters: see DATA_SETTINGS and the others."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    # An unset shell variable must not mean the current folder.
    data: Annotated[str, Field(min_length=1)] = _setting(
        "sample, mnist, fashion-mnist, cifar10, cifar100, or a path", "sample"
    )
    image_size: ImageSize | None = _setting("resize the images: 64, or 64x48 for height and width")
    val_size: Count | None = _setting("number of validation images")
    train_size: Count | None = _setting("use only this many training images")
    split_seed: Seed = _setting("decides which images are held out", 0)

    out: UserPath | None = _setting("the run's folder; naming an existing run continues it")
    preset: Literal[tuple(PRESETS)] | None = _setting("a paper's space, recipe and strategy")  # type: ignore[valid-type]
    recipe: Literal[tuple(RECIPES)] | None = _setting("how networks are trained")  # type: ignore[valid-type]
    epochs: Epochs | None = _setting("length of a full training")
    batch: Count | None = _setting("images in a training step")
    seed: Seed = _setting("seeds the search and the weights", 0)
    device: Device = _setting("auto takes GPUs wherever there are any", "auto")
    workers: Count | None = _setting("without mpirun: how many; by default one for each GPU or core")
    slots: Count | None = _setting("networks that a worker trains at once; by default 4 on a GPU, 1 on a CPU")
    hang_time: Seconds = _setting("end a training that makes no progress for this long", 600.0)
    trainer: str | None = None  # module:function that stands in for training in tests; --help leaves it out
    time: Seconds | None = _setting("wall clock for everything, final training included: 90s, 2h, 01:30:00")

    trials: Count | None = _setting("stop searching after this many candidates")
    strategy: str | None = _setting(f"{', '.join(STRATEGIES)}, or module:Class")
    options: dict[str, Any] = _setting("the strategy's own settings, as in population=30", {})
    space: Literal[tuple(SPACES)] | None = _setting("which networks are searched")  # type: ignore[valid-type]
    max_params: Count | None = _setting("limit on a candidate's parameters")
    max_flops: Count | None = _setting("limit on a candidate's FLOPs for one image")
    max_layers: Count | None = _setting("limit on a candidate's layers, the output layer included")
    choices: Annotated[dict[str, list], BeforeValidator(_choices)] = _setting(
        f"the default space's values for one of {', '.join(Choices._fields)}, as in shift=0,2", {}
    )
    pareto: bool = _setting(
        "search the whole front of accuracy against size, and train networks along it", False
    )
    baseline: Annotated[str, BeforeValidator(_baseline)] | None = _setting(
        "a network to train beside the finalists, or none; by default a built-in one, if devices are spare"
    )
    search_epochs: Epochs | None = _setting("length of a candidate's training")
    folds: Count | None = _setting("score candidates by cross-validation with this many folds")
    warm_start: list[UserPath] = _setting(
        "earlier runs' trials.csv, for the strategy to learn from first", []
    )

    architecture: Architecture | None = _setting("the network to train")
    seeds: Count = _setting("train this many times, and report the spread", 1)

    def resolved(self) -> "Settings":
        """With the preset, or else the defaults, standing in for what was not chosen."""
        implied = dict.fromkeys(("space", "recipe"), self.preset or "default")
        implied["strategy"] = PRESETS.get(self.preset or "", DEFAULT_STRATEGY)
        if self.choices and (self.space or implied["space"]) != "default":
            raise InputError("choices are those of the default space: a paper's space has the paper's values")
        return self.model_copy(update={name: getattr(self, name) or value for name, value in implied.items()})

    def data_options(self) -> "DataOptions":
        from hpcnas.data import DataOptions

        return DataOptions(self.image_size, self.val_size, self.train_size, self.split_seed)

    def full_recipe(self) -> Recipe:
        own = {name: getattr(self, name) for name in ("epochs", "batch", "search_epochs", "folds")}
        return replace(
            RECIPES[self.recipe or "default"], **{name: each for name, each in own.items() if each}
        )


def _span(first: str, last: str) -> tuple[str, ...]:
    names = tuple(Settings.model_fields)
    return names[names.index(first) : names.index(last) + 1]


DATA_SETTINGS = _span("data", "split_seed")
SEARCH_SETTINGS = _span("data", "warm_start")
TRAIN_SETTINGS = (*_span("data", "time"), "seeds")
# The others decide what a fitness means, or what was searched. The data is compared by its content.
MAY_CHANGE = (
    "data",
    "out",
    "time",
    "trials",
    "seeds",
    "device",
    "workers",
    "slots",
    "hang_time",
    "warm_start",
)


TABLE_FLAGS = {"options": "--set", "choices": "--choose"}  # each use gives one NAME=VALUE


def flag(name: str) -> str:
    return TABLE_FLAGS.get(name, "--" + name.replace("_", "-"))


def read_config(path: str) -> dict[str, Any]:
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


def validate(values: dict[str, Any]) -> Settings:
    try:
        return Settings(**values)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        if problem["type"] == "extra_forbidden":
            raise InputError(f"there is no setting {name!r}; see --help") from None
        reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        raise InputError(f"{flag(name)} {values[name]} is wrong: {reason}") from None
