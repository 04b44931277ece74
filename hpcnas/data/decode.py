"""Decodes all the images of a data set to one shape, in several processes."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import BinaryIO, NamedTuple

import numpy as np
from tqdm import tqdm

from hpcnas.data import format1, image_files, limits, survey
from hpcnas.data.contents import Part
from hpcnas.data.options import DataOptions
from hpcnas.data.parallel import in_parallel
from hpcnas.data.pictures import UnreadableImage
from hpcnas.data.preprocessing import Preprocessing
from hpcnas.data.survey import Facts, Survey
from hpcnas.errors import InputError

_PREVIEWED_FILES = 32
_PREVIEW_FROM = 256  # files


class Decoded(NamedTuple):
    """Says how the images were converted, and which of them could not be."""

    preprocessing: Preprocessing
    notes: list[str]
    unreadable: dict[int, str]
    """The reason for each image that was left out, by its index over all the parts."""


def write_images(parts: list[Part], options: DataOptions, output: BinaryIO) -> Decoded:
    """Chooses the preprocessing, and writes the pixels of every readable image in order."""
    stacks = [part.images for part in parts if isinstance(part.images, np.ndarray)]
    files = [file for part in parts if isinstance(part.images, list) for file in part.images]
    if stacks:
        preprocessing, notes = (format1 if options.format == 1 else survey).plan_arrays(stacks, options)
        _check_room(output, sum(map(len, stacks)), preprocessing)
        for stack in stacks:
            output.writelines(
                chunk.tobytes()
                for chunk in preprocessing.convert_in_chunks(stack, preprocessing.channel_axis)
            )
        return Decoded(preprocessing, notes, {})
    if options.format == 1:
        found = progress(in_parallel(format1.inspect_files, files), len(files), "Measuring")
        preprocessing, notes = format1.plan_files(list(found), options)
        decoded = decode_files(files, preprocessing, UnreadableImage)
        return Decoded(preprocessing, notes, _write(decoded, len(files), preprocessing, output))

    # Opening a small file costs as much as decoding it. So if some files are all alike, the rest are
    # decoded on that guess and surveyed on the way, and decoded again only if the guess was wrong.
    guess, unreadable = _guess(files, options), {}
    if guess:
        surveyed = Survey()
        decoded = _noting_facts(
            in_parallel(partial(_read_and_inspect, guess), files, _bytes(guess)), files, surveyed
        )
        unreadable = _write(decoded, len(files), guess, output)
    else:
        surveyed = _survey(files)
    preprocessing, notes = survey.plan_files(surveyed, options)
    if preprocessing != guess:
        decoded = decode_files(files, preprocessing, UnreadableImage)
        unreadable = _write(decoded, len(files), preprocessing, output)
    return Decoded(preprocessing, notes, unreadable)


def decode_files(
    files: list[str], preprocessing: Preprocessing, excused: type[InputError]
) -> Iterator[np.ndarray | UnreadableImage]:
    """Yields each file's pixels in order, or the reason if reading it raises an `excused` error."""
    return in_parallel(partial(_read, preprocessing, excused), files, _bytes(preprocessing))


def progress[T](items: Iterator[T], total: int, title: str) -> Iterator[T]:
    """Shows a bar on standard error, if that is a terminal and the work takes a while."""
    return iter(tqdm(items, title, total, unit=" images", leave=False, disable=None, delay=0.5))


def _guess(files: list[str], options: DataOptions) -> Preprocessing | None:
    """Plans from a few files, provided that they agree in size, bands and type."""
    if len(files) < _PREVIEW_FROM:
        return None
    try:
        preview = _survey(files[:: len(files) // _PREVIEWED_FILES])
        alike = len(preview.tally(lambda facts: (facts[:3], facts.kind))) == 1
        return survey.plan_files(preview, options)[0] if alike else None
    except InputError:
        return None  # the survey of all the files will say what is wrong


def _survey(files: list[str]) -> Survey:
    surveyed, problem = Survey(), None
    found = progress(in_parallel(_inspect, files), len(files), "Measuring")
    for facts, file in zip(found, files, strict=True):
        if isinstance(facts, Facts):
            surveyed.add(facts, file)
        else:
            problem = problem or facts
    if not surveyed.counts:
        raise InputError(f"None of the {len(files):,} images is readable. {problem}")
    return surveyed


def _noting_facts[T](
    found: Iterable[tuple[T, Facts | None]], files: list[str], surveyed: Survey
) -> Iterator[T]:
    """Yields the images, and adds the facts of each to the survey."""
    for (image, facts), file in zip(found, files, strict=True):
        if facts:
            surveyed.add(facts, file)
        yield image


def _write(
    images: Iterator[np.ndarray | UnreadableImage], count: int, preprocessing: Preprocessing, output: BinaryIO
) -> dict[int, str]:
    """Replaces the output by the readable images, and returns the reason for each of the others."""
    output.seek(0)
    output.truncate()
    _check_room(output, count, preprocessing)
    unreadable = {}
    for index, image in enumerate(progress(images, count, "Decoding")):
        if isinstance(image, np.ndarray):
            output.write(image.tobytes())
        else:
            unreadable[index] = str(image)
    return unreadable


def _bytes(preprocessing: Preprocessing) -> int:
    return math.prod(preprocessing.shape) * np.dtype(preprocessing.dtype).itemsize


def _check_room(output: BinaryIO, count: int, preprocessing: Preprocessing) -> None:
    limits.check_room(count * _bytes(preprocessing), output.name)


def _inspect(files: list[str]) -> Iterator[Facts | UnreadableImage]:
    """Yields each file's facts, or the reason why it is unreadable."""
    colour = False  # one colour image settles it, and saves decoding the rest
    for path in files:
        try:
            with image_files.open_file(path) as file:
                facts = survey.inspect(file, look_for_colour=not colour)
            colour = colour or facts.colour
            yield facts
        except UnreadableImage as error:
            yield _bare(error)


def _read(
    preprocessing: Preprocessing, excused: type[InputError], files: list[str]
) -> Iterator[np.ndarray | UnreadableImage]:
    for path in files:
        try:
            yield preprocessing.read_file(path)
        except excused as error:
            yield _bare(error)


def _read_and_inspect(
    preprocessing: Preprocessing, files: list[str]
) -> Iterator[tuple[np.ndarray | UnreadableImage, Facts | None]]:
    """Yields each file's pixels together with its facts, from one decoding."""
    colour = False
    for path in files:
        facts, image = None, None
        try:
            with image_files.open_file(path) as file:
                picture = file.decode(preprocessing.shape[:2])
                facts = survey.facts_of(picture, look_for_colour=not colour)
                image, colour = preprocessing.convert_picture(picture), colour or facts.colour
                del picture  # before the next large image is decoded
            yield image, facts
        except UnreadableImage as error:
            yield _bare(error), facts


def _bare(error: InputError) -> UnreadableImage:
    """Drops the traceback, which would keep the half-read image in memory."""
    return UnreadableImage(str(error))
