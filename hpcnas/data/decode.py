"""Choosing one shape for all the images of a source, and decoding them to it."""

import math
from collections.abc import Iterator
from functools import partial
from statistics import median_low
from typing import TypeVar

import numpy as np
from tqdm import tqdm

from hpcnas.data import arrays, limits, pictures, values
from hpcnas.data.contents import Part
from hpcnas.data.parallel import in_parallel
from hpcnas.data.pictures import Facts, UnreadableImage
from hpcnas.data.preprocessing import Preprocessing
from hpcnas.errors import InputError

DEFAULT_PIXELS = 96 * 96  # larger images are shrunk, since a search trains hundreds of networks

T = TypeVar("T")


def plan(parts: list[Part], image_size: tuple[int, int] | None) -> tuple[Preprocessing, list[str]]:
    """The preprocessing that suits these images, and notes on what it will change."""
    stacks = [part.images for part in parts if isinstance(part.images, np.ndarray)]
    files = [file for part in parts if isinstance(part.images, list) for file in part.images]
    facts, channels, notes = _survey_arrays(stacks) if stacks else _survey_files(files)

    usual = median_low(fact.height for fact in facts), median_low(fact.width for fact in facts)
    height, width = image_size or _shrunk(*usual)
    sizes = {(fact.height, fact.width) for fact in facts}
    if sizes != {(height, width)}:
        were = f"{len(sizes):,} different sizes" if len(sizes) > 1 else f"{usual[0]}x{usual[1]}"
        choice = "" if image_size else " Choose another size with --image-size."
        notes.append(f"Images of {were} are resized to {height}x{width}.{choice}")

    value_range = values.choose_range(fact.extent for fact in facts)
    if value_range:
        notes.append(f"Pixel values from {value_range[0]:g} to {value_range[1]:g} are scaled to 0 to 255.")
    return Preprocessing(height, width, channels, value_range), notes


def decode(parts: list[Part], preprocessing: Preprocessing) -> Iterator[np.ndarray | UnreadableImage]:
    """Every image in order, as uint8 [H, W, C] or as the reason why it cannot be read."""
    for part in parts:
        if isinstance(part.images, np.ndarray):
            for chunk in preprocessing.convert_in_chunks(part.images):
                yield from chunk
        else:
            yield from decode_files(part.images, preprocessing, excused=UnreadableImage)


def decode_files(
    files: list[str], preprocessing: Preprocessing, excused: type[InputError]
) -> Iterator[np.ndarray | UnreadableImage]:
    """A file that raises an `excused` error gives the reason in place of its pixels."""
    return in_parallel(partial(_read_batch, preprocessing, excused), files)


def progress(items: Iterator[T], total: int, title: str) -> Iterator[T]:
    """Shows a bar on standard error, if that is a terminal and the work takes a while."""
    return iter(tqdm(items, title, total, unit=" images", leave=False, disable=None, delay=0.5))


def _shrunk(height: int, width: int) -> tuple[int, int]:
    factor = min(1, math.sqrt(DEFAULT_PIXELS / (height * width)))
    return max(1, round(height * factor)), max(1, round(width * factor))


def _survey_arrays(stacks: list[np.ndarray]) -> tuple[list[Facts], int, list[str]]:
    views = [arrays.channels_last(stack) for stack in stacks]
    channels = views[0].shape[3]
    limits.check(channels, limits.CHANNELS, "Channels", "Put the images on the first axis of the array.")
    if any(view.shape[3] != channels for view in views):
        shapes = " and ".join(str(stack.shape) for stack in stacks)
        raise InputError(f"The splits have different numbers of channels: {shapes}. Make them the same.")
    notes = []
    if arrays.is_channels_first(stacks[0].shape):
        notes.append(f"The array of shape {stacks[0].shape} is read as (images, channels, height, width).")
    facts = [Facts(view.shape[1], view.shape[2], False, values.measure(view), False) for view in views]
    return facts, channels, notes


def _survey_files(files: list[str]) -> tuple[list[Facts], int, list[str]]:
    found = list(progress(in_parallel(_inspect_batch, files), len(files), "Measuring"))
    facts = [fact for fact in found if isinstance(fact, Facts)]
    if not facts:
        raise InputError(f"None of the {len(files):,} images is readable. {found[0]}")
    notes = []
    if stacks := sum(fact.several_frames for fact in facts):
        notes.append(f"Files with several frames or pages: {stacks:,}. Only the first of each is used.")
    return facts, 3 if any(fact.colour for fact in facts) else 1, notes


def _inspect_batch(files: list[str]) -> list[Facts | UnreadableImage]:
    found: list[Facts | UnreadableImage] = []
    colour = False  # one colour image settles it, and saves decoding the rest
    for file in files:
        try:
            found.append(facts := pictures.inspect(file, look_for_colour=not colour))
            colour = colour or facts.colour
        except UnreadableImage as error:
            found.append(_bare(error))
    return found


def _read_batch(
    preprocessing: Preprocessing, excused: type[InputError], files: list[str]
) -> list[np.ndarray | UnreadableImage]:
    found: list[np.ndarray | UnreadableImage] = []
    for file in files:
        try:
            found.append(preprocessing.read_file(file))
        except excused as error:
            found.append(_bare(error))
    return found


def _bare(error: InputError) -> UnreadableImage:
    """Without the traceback, which would keep the half-read image in memory."""
    return UnreadableImage(str(error))
