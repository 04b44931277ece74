"""All that a user can set, grouped by who needs it. Flags, config files and run.json use these names."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from hpcnas.cluster.devices import Device
from hpcnas.config.values import (
    NO_BASELINE,
    ArchitectureText,
    Backbones,
    BaselineText,
    ChoiceLists,
    Count,
    Epochs,
    ImageSize,
    Latency,
    Seconds,
    Seed,
    UserPath,
    UserPaths,
)
from hpcnas.errors import InputError
from hpcnas.spaces import SPACES, Choices
from hpcnas.spaces.space import ParetoCost
from hpcnas.strategies import STRATEGIES
from hpcnas.training.metric_names import Metric
from hpcnas.training.recipes import RECIPES, Recipe

if TYPE_CHECKING:
    from hpcnas.data import DataOptions

DEFAULT_STRATEGY = "guided"
PRESETS = {"metabuilder": "q-lstm", "async-evolution": "evolution"}  # the space and recipe share the name
TABLE_FLAGS = {"options": "--set", "choices": "--choose"}  # each use gives one NAME=VALUE


def _setting(about: str, default: Any = None) -> Any:
    return Field(default, description=about)


class _Group(BaseModel):
    # Only `Settings` is ever validated, and building a validator for each group would slow --help.
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class DataSettings(_Group):
    """Which images are used, and how they are decoded and split."""

    # An unset shell variable must not mean the current folder.
    data: Annotated[str, Field(min_length=1)] = _setting(
        "sample, mnist, fashion-mnist, cifar10, cifar100, or a path", "sample"
    )
    image_size: ImageSize | None = _setting("resize the images: 64, or 64x48 for height and width")
    channels: Literal["first", "last"] | None = _setting(
        "where an array has its channels, if its shape misleads"
    )
    val_size: Count | None = _setting("number of validation images")
    test_size: Count | None = _setting("number of test images")
    train_size: Count | None = _setting("use only this many training images")
    split_seed: Seed = _setting("decides which images are held out", 0)
    pretrained: Backbones = _setting(
        "also use pretrained networks: names on the Hugging Face Hub, or folders; alone, a built-in list"
    )

    def data_options(self) -> DataOptions:
        from hpcnas.data import DataOptions

        sizes = self.image_size, self.val_size, self.train_size
        return DataOptions(
            *sizes, self.split_seed, self.test_size, self.channels, high_resolution=bool(self.pretrained)
        )


class BlockSettings(_Group):
    """The user's own blocks, for every command that builds a network."""

    blocks: UserPaths = _setting("modules or .py files that define blocks of your own", [])


class WorkerSettings(_Group):
    """Which processes and devices train."""

    device: Device = _setting("auto takes GPUs wherever there are any", "auto")
    workers: Count | None = _setting("without mpirun: how many; by default one for each GPU or core")
    slots: Count | None = _setting("networks that a worker trains at once; by default 4 on a GPU, 1 on a CPU")
    hang_time: Seconds = _setting("end a training that makes no progress for this long", 600.0)
    trainer: str | None = None  # module:function that stands in for training in tests; --help leaves it out


class TrainingSettings(_Group):
    """How networks are trained and scored."""

    preset: Literal[tuple(PRESETS)] | None = _setting("a paper's space, recipe and strategy")  # type: ignore[valid-type]
    recipe: Literal[tuple(RECIPES)] | None = _setting("how networks are trained")  # type: ignore[valid-type]
    metric: Metric | None = _setting("ranks networks; by default accuracy, balanced if the classes are not")
    epochs: Epochs | None = _setting("length of a full training")
    batch: Count | None = _setting("images in a training step, at most")
    seed: Seed = _setting("seeds the search and the weights", 0)

    def full_recipe(self) -> Recipe:
        """Returns the named recipe, with whatever the user has set in place of its own values."""
        own = {
            name: getattr(self, name, None)
            for name in ("metric", "epochs", "batch", "search_epochs", "folds")
        }
        chosen: dict[str, Any] = {name: value for name, value in own.items() if value}
        return replace(RECIPES[self.recipe or "default"], **chosen)


class RunSettings(_Group):
    """Where a run goes, and how long it may take."""

    out: UserPath | None = _setting("the run's folder; naming an existing run continues it")
    time: Seconds | None = _setting("wall clock for everything, final training included: 90s, 2h, 01:30:00")


class SearchSettings(_Group):
    """What is searched, and how."""

    trials: Count | None = _setting("stop searching after this many candidates")
    strategy: str | None = _setting(f"{', '.join(STRATEGIES)}, or module:Class")
    options: dict[str, Any] = _setting("the strategy's own settings, as in population=30", {})
    space: str | None = _setting(f"which networks are searched: {', '.join(SPACES)}, or module:Class")
    max_params: Count | None = _setting("limit on a candidate's parameters")
    max_flops: Count | None = _setting("limit on a candidate's FLOPs for one image")
    max_layers: Count | None = _setting("limit on a candidate's layers, the output layer included")
    max_latency: Latency | None = _setting("limit on the time for one image on one CPU core, as in 2ms")
    choices: ChoiceLists = _setting(
        f"the default space's values for one of {', '.join(Choices._fields)}, as in shift=0,2", {}
    )
    pareto: bool = _setting(
        "search the whole front of accuracy against size, and train networks along it", False
    )
    pareto_cost: ParetoCost | None = _setting("the size that --pareto weighs, by default params")
    baseline: BaselineText | None = _setting(
        "a network to train beside the finalists, or none; by default a built-in one, if devices are spare"
    )
    search_epochs: Epochs | None = _setting("length of a candidate's training")
    folds: Count | None = _setting("score candidates by cross-validation with this many folds")
    warm_start: UserPaths = _setting("earlier runs' trials.csv, for the strategy to learn from first", [])

    @property
    def named_baseline(self) -> str | None:
        return None if self.baseline == NO_BASELINE else self.baseline


class TrainCommandSettings(_Group):
    """What the train command trains."""

    architecture: ArchitectureText | None = _setting("the network to train")
    model: UserPath | None = _setting("the saved model that is fine-tuned")
    seeds: Count = _setting("train this many times, and report the spread", 1)


class Settings(
    TrainCommandSettings,
    SearchSettings,
    BlockSettings,
    WorkerSettings,
    TrainingSettings,
    RunSettings,
    DataSettings,
):
    """All the settings of a run. A function that needs one group names that group's class."""

    def with_preset(self) -> Settings:
        """Returns the settings with the preset, or else the defaults, standing in for what was not chosen."""
        implied = dict.fromkeys(("space", "recipe"), self.preset or "default")
        implied["strategy"] = PRESETS.get(self.preset or "", DEFAULT_STRATEGY)
        return self.model_copy(update={name: getattr(self, name) or value for name, value in implied.items()})


def _names(*groups: type[_Group]) -> tuple[str, ...]:
    return tuple(name for group in groups for name in group.model_fields)


# The settings that each command takes.
DATA_SETTINGS = _names(DataSettings)
_OF_EVERY_RUN = _names(DataSettings, RunSettings, TrainingSettings, WorkerSettings, BlockSettings)
SEARCH_SETTINGS = (*_OF_EVERY_RUN, *_names(SearchSettings))
TRAIN_SETTINGS = (*_OF_EVERY_RUN, "seeds")


def flag(name: str) -> str:
    """Returns the flag of a setting."""
    return TABLE_FLAGS.get(name, "--" + name.replace("_", "-"))


def validate(values: dict[str, Any]) -> Settings:
    """Checks and converts values as the user gave them, and names the flag of one that is wrong."""
    try:
        return Settings(**values)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        if problem["type"] == "extra_forbidden":
            raise InputError(f"there is no setting {name!r}; see --help") from None
        reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        raise InputError(f"{flag(name)} {values[name]} is wrong: {reason}") from None
