"""Loads a run's data, and fits its recipe to that data."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from hpcnas import data
from hpcnas.cluster.devices import own_cores
from hpcnas.config.settings import Settings, TrainingSettings
from hpcnas.data import DataOptions, Dataset, training_record
from hpcnas.data.files import is_image, walk
from hpcnas.data.formats import table
from hpcnas.data.options import BACKBONE_PIXELS, DEFAULT_PIXELS
from hpcnas.errors import InputError
from hpcnas.pretrained import backbones
from hpcnas.pretrained.files import Files, locate
from hpcnas.runs import saved_model
from hpcnas.runs.info import read_info
from hpcnas.runs.run import FOLDERS
from hpcnas.training.metric_names import default_metric
from hpcnas.training.recipes import Recipe

Source = Callable[[DataOptions], Dataset]

_HIGH_RESOLUTION_S = 1200.0  # of a search; a guess
_DECODING_S, _DECODING_SHARE = 0.02, 0.05  # a core's time for a photograph, and the most of a search's time
_MOST_HIGH_RESOLUTION_BYTES = 16e9  # about 100,000 photographs, which a GPU can hold
_NEARLY = 0.95  # the sides of shrunk images are rounded


def load_data(
    settings: Settings,
    source: Source | None = None,
    trained_on: Path | None = None,
    high_resolution: bool = False,
) -> Dataset:
    """Decodes and splits the images of `settings.data`, or those of another `source`.

    A continued run gets them as the release that began it did.
    """
    options = _after_earlier_models(settings, trained_on)
    if earlier := settings.out and read_info(Path(settings.out)):
        is_large = options.high_resolution or earlier.data.high_resolution
        options = replace(options, format=earlier.data.format, high_resolution=is_large)
    elif high_resolution:
        options = replace(options, high_resolution=True)
    dataset = source(options) if source else data.prepare(settings.data, options)
    recipes_size = settings.full_recipe().val_size
    if settings.val_size or not recipes_size or recipes_size >= len(dataset.val):
        return dataset
    return data.open_dataset(dataset.folder, replace(dataset.options, val_size=recipes_size))


def load_for_search(settings: Settings, source: Source | None = None, *, on_gpus: bool) -> Dataset:
    """Loads a search's data. Large images keep more pixels if GPUs have the time to use them."""
    usual = load_data(settings, source)
    was_shrunk = not settings.image_size and math.prod(usual.shape[:2]) > _NEARLY * DEFAULT_PIXELS
    decoding_s = len(usual.images) * _DECODING_S / len(own_cores())
    needed_s = max(_HIGH_RESOLUTION_S, decoding_s / _DECODING_SHARE)
    has_time = on_gpus and (settings.time or 0) >= needed_s and settings.space in (None, "default")
    is_small = usual.images.nbytes * BACKBONE_PIXELS / DEFAULT_PIXELS <= _MOST_HIGH_RESOLUTION_BYTES
    if was_shrunk and has_time and is_small and not usual.options.high_resolution:
        return load_data(settings, source, high_resolution=True)
    return usual


def fetch_and_summarise(settings: Settings) -> str:
    """Fills the caches with all that a search with these settings reads, and says what that is."""
    lines = []
    for found in locate_backbones(settings):
        backbone, origin = backbones.load(found), found.provenance()
        revision = f", revision {origin.revision[:12]}" if origin.revision else ""
        lines.append(
            f"Backbone     {found.name}: {backbone.block}{revision}, licence {origin.licence or 'not named'}"
        )
    return "\n".join([data.summarise(load_data(settings)), *lines])


def locate_backbones(settings: Settings) -> list[Files]:
    """Finds the files of --pretrained, and downloads those that are not yet in the cache."""
    return [locate(name) for name in settings.pretrained or ()]


def _after_earlier_models(settings: Settings, trained_on: Path | None) -> DataOptions:
    """Returns options that keep the training images of earlier models out of the splits that are drawn.

    Those images are recognised best if they are decoded as they were for the model.
    """
    options = settings.data_options()
    if settings.model and settings.pretrained:
        raise InputError("a saved model has weights of its own: leave --pretrained out")
    if settings.model:
        preprocessing = saved_model.read_card(Path(settings.model)).preprocessing
        options = replace(options, high_resolution=preprocessing.high_resolution)
    elif models := [found.folder for found in locate_backbones(settings) if found.is_own_model]:
        if lacking := [folder for folder in models if not (folder / saved_model.TRAINED_ON).is_file()]:
            raise InputError(
                f"{lacking[0]} has no record of its training images, so a split might test on them. "
                "Fine-tune it with the train command instead"
            )
        preprocessing = saved_model.read_card(models[0]).preprocessing
        size = options.image_size or preprocessing.shape[:2]
        options = replace(options, image_size=size, high_resolution=preprocessing.high_resolution)
        trained_on = training_record.share([folder / saved_model.TRAINED_ON for folder in models])
    return replace(options, trained_on=str(trained_on.absolute()) if trained_on else None)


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
    out = out.resolve()
    is_inside = out.is_relative_to(path.parent if table.matches(path) else path) and any(
        map(is_image, walk(out))
    )
    if is_inside or path in (out, *(out / name for name in FOLDERS)):
        raise InputError(
            f"--out {out} holds the data, which results must not mix with: choose another folder"
        )
