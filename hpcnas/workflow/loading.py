"""Loads a run's data, and fits its recipe to that data."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from hpcnas import data
from hpcnas.config.settings import Settings, TrainingSettings
from hpcnas.data import DataOptions, Dataset
from hpcnas.data.files import is_image, walk
from hpcnas.errors import InputError
from hpcnas.runs.info import read_info
from hpcnas.runs.run import FOLDERS
from hpcnas.training.metric_names import default_metric
from hpcnas.training.recipes import Recipe

Source = Callable[[DataOptions], Dataset]


def load_data(settings: Settings, source: Source | None = None, trained_on: Path | None = None) -> Dataset:
    """Decodes and splits the images of `settings.data`, or those of another `source`.

    A continued run gets them as the release that began it did.
    """
    options = replace(settings.data_options(), trained_on=str(trained_on.absolute()) if trained_on else None)
    if earlier := settings.out and read_info(Path(settings.out)):
        options = replace(options, format=earlier.data.format)
    dataset = source(options) if source else data.prepare(settings.data, options)
    recipes_size = settings.full_recipe().val_size
    if settings.val_size or not recipes_size or recipes_size >= len(dataset.val):
        return dataset
    return data.open_dataset(dataset.folder, replace(dataset.options, val_size=recipes_size))


def fetch_and_summarise(settings: Settings) -> str:
    """Fills the caches with all that a search with these settings reads, and says what that is."""
    return data.summarise(load_data(settings))


def recipe_for(settings: TrainingSettings, dataset: Dataset) -> Recipe:
    """Returns the recipe with the metric that suits the data, and no batch larger than the training split."""
    recipe = settings.full_recipe()
    metric = settings.metric or default_metric(dataset.imbalanced)
    return replace(recipe, metric=metric, batch=min(recipe.batch, len(dataset.train)))


def check_out_is_not_data(out: Path, source: str) -> None:
    """Refuses a new run that would write into the data's own folder, or into one of its folders of images."""
    path = Path(source).expanduser().resolve()
    if not path.exists() or not out.is_dir() or read_info(out):
        return
    out, is_table = out.resolve(), path.suffix.lower() in (".csv", ".tsv")
    is_inside = out.is_relative_to(path.parent if is_table else path) and any(map(is_image, walk(out)))
    if is_inside or path in (out, *(out / name for name in FOLDERS)):
        raise InputError(
            f"--out {out} holds the data, which results must not mix with: choose another folder"
        )
