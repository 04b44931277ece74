"""Chooses one size, number of channels and type for all the images of a data set."""

import math
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hpcnas.data import arrays, limits, values
from hpcnas.data.image_files import ImageFile, upright_size
from hpcnas.data.options import BACKBONE_PIXELS, DEFAULT_PIXELS, DataOptions
from hpcnas.data.pictures import Picture
from hpcnas.data.preprocessing import Preprocessing
from hpcnas.errors import InputError

_WHITE = {"8-bit": 255, "integer": 65535, "float": 1}
_STRAY = 0.1  # a smaller share of the files does not decide for the rest
_VISIBLE = 1.25  # a stretch by this factor
_KNOWN_TO_BACKBONES = 1.6  # their training stretched photographs about as much


class Facts(NamedTuple):
    """Describes an image coarsely, so that a million files make only a few different entries."""

    height: int
    width: int
    bands: int
    """The bands of one page, including alpha."""
    colour: bool = False
    alpha: bool = False
    measured_alpha: bool = False
    """Whether the alpha band looks like a measurement rather than transparency."""
    pages: int = 1
    unread_pages: bool = False
    kind: str = "8-bit"
    dtype: str = "uint8"
    peak: float = 255


class Survey:
    """Counts the images with the same facts, and keeps the name of one for messages."""

    def __init__(self) -> None:
        self.counts: Counter[Facts] = Counter()
        self.examples: dict[Facts, str] = {}

    def add(self, facts: Facts, name: str, count: int = 1) -> None:
        self.counts[facts] += count
        self.examples.setdefault(facts, name)

    def tally[Key: Hashable](self, key: Callable[[Facts], Key]) -> Counter[Key]:
        """Counts the images by a function of their facts."""
        tally: Counter[Key] = Counter()
        for facts, count in self.counts.items():
            tally[key(facts)] += count
        return tally

    def share(self, holds: Callable[[Facts], bool]) -> float:
        """Returns the fraction of the images for which a condition holds."""
        return self.tally(holds)[True] / self.counts.total()

    def quantile(self, key: Callable[[Facts], float], share: float) -> float:
        """Returns a quantile, over the images, of a function of their facts."""
        tally = self.tally(key)
        return float(np.quantile([*tally], share, weights=[*tally.values()], method="inverted_cdf"))

    def where(self, holds: Callable[[Facts], bool]) -> Survey:
        """Returns the survey of the images for which a condition holds."""
        part = Survey()
        for facts in filter(holds, self.counts):
            part.add(facts, self.examples[facts], self.counts[facts])
        return part

    def __str__(self) -> str:
        return f"{self.counts.total():,} such as {next(iter(self.examples.values()))}"


def inspect(file: ImageFile, look_for_colour: bool) -> Facts:
    """Finds a file's facts, from its header alone where that is enough."""
    header = file.plain_header()
    if header and (header.mode == "L" or not look_for_colour):
        return Facts(*upright_size(header), len(header.mode))
    return facts_of(file.decode((128, 128)), look_for_colour)


def facts_of(picture: Picture, look_for_colour: bool) -> Facts:
    """Returns the facts of a decoded file."""
    height, width = picture.full_size or picture.pixels.shape[:2]
    facts = Facts(
        height,
        width,
        picture.pixels.shape[2] // picture.pages,
        look_for_colour and picture.has_colour(),
        picture.alpha,
        picture.alpha and not picture.looks_transparent(),
        picture.pages,
        picture.unread_pages,
    )
    if picture.kind == "8-bit":
        return facts
    colours = picture.pixels[..., :-1] if picture.alpha and not facts.measured_alpha else picture.pixels
    dtype, peak = values.describe(colours[None], picture.no_data)
    return facts._replace(kind=picture.kind, dtype=dtype, peak=float(f"{peak:.2g}"))


def plan_files(survey: Survey, options: DataOptions) -> tuple[Preprocessing, list[str]]:
    """Returns the preprocessing that suits the surveyed files, and notes on what it changes."""
    height, width, pad, notes = choose_size(survey, options)
    channels, channel_notes = _choose_channels(survey)
    limits.check(channels, limits.CHANNELS, "Channels", "Keep the bands that matter.")
    factors, dtype = _file_factors(survey), _stored_type(survey)
    if scaled := [f"{kind} files by {factor:.4g}" for kind, factor in factors.items() if factor != 1]:
        dtype = "uint8" if survey.share(lambda facts: facts.kind == "8-bit") >= 0.5 else "float32"
        if dtype != "uint8":
            notes.append(f"To put all on the scale of 0 to 255, values are multiplied: {', '.join(scaled)}.")
    planned = Preprocessing(height, width, channels, dtype, pad, file_factors=factors)
    return replace(planned, high_resolution=options.high_resolution), notes + channel_notes


def plan_arrays(stacks: list[np.ndarray], options: DataOptions) -> tuple[Preprocessing, list[str]]:
    """Returns the preprocessing that suits the arrays of all splits, and notes on what it changes."""
    axis = options.channel_axis or arrays.guess_channel_axis(stacks[0].shape)
    views = [arrays.channels_last(stack, axis) for stack in stacks]
    channels = common_channels(stacks, views)
    survey = Survey()
    for view in views:
        dtype, peak = values.describe(view)
        survey.add(Facts(view.shape[1], view.shape[2], channels, dtype=dtype, peak=peak), "", len(view))
    height, width, pad, notes = choose_size(survey, options)
    if axis == "first" and not options.channel_axis:
        notes.append(
            f"The array of shape {stacks[0].shape} is read as (images, channels, height, width). "
            "If its channels come last, give --channels last."
        )
    dtype = _stored_type(survey)
    resized = any(view.shape[1:3] != (height, width) for view in views)
    if dtype == "uint8" and resized and max(view.max() for view in views) < 32:
        dtype = "float32"  # rounding would erase the thin lines of a mask, or sparse counts
    planned = Preprocessing(height, width, channels, dtype, pad, axis)
    return replace(planned, high_resolution=options.high_resolution), notes


def common_channels(stacks: list[np.ndarray], views: list[np.ndarray]) -> int:
    """Returns the number of channels in the splits' arrays, given their views as [N, H, W, C]."""
    channels = views[0].shape[3]
    cure = "Put the images on the first axis of the array, and say where its channels are with --channels."
    limits.check(channels, limits.CHANNELS, "Channels", cure)
    if any(view.shape[3] != channels for view in views):
        shapes = " and ".join(str(stack.shape) for stack in stacks)
        raise InputError(f"The splits have different numbers of channels: {shapes}. Make them the same.")
    return channels


def choose_size(
    survey: Survey, options: DataOptions, may_pad: bool = True
) -> tuple[int, int, bool, list[str]]:
    """Returns the height, the width, whether to pad, and a note if any image is resized."""
    usual = survey.quantile(lambda facts: facts.height, 0.5), survey.quantile(lambda facts: facts.width, 0.5)
    ratio = survey.quantile(lambda facts: facts.width / facts.height, 0.5)
    image_size, pad = options.image_size, may_pad and _would_distort(survey, ratio, _VISIBLE)
    if pad and options.high_resolution and not _would_distort(survey, 1, _KNOWN_TO_BACKBONES):
        side = math.sqrt(math.prod(usual))  # a border would take up a quarter of a backbone's work
        usual, pad = (side, side), False
    if pad:  # the box that nearly every image fills along its longer side
        side = survey.quantile(lambda facts: max(facts[:2]), 0.5)
        usual = (
            side * survey.quantile(lambda facts: facts.height / max(facts[:2]), 1 - _STRAY),
            side * survey.quantile(lambda facts: facts.width / max(facts[:2]), 1 - _STRAY),
        )
    factor = min(
        1, math.sqrt((BACKBONE_PIXELS if options.high_resolution else DEFAULT_PIXELS) / math.prod(usual))
    )
    height, width = image_size or (max(1, round(usual[0] * factor)), max(1, round(usual[1] * factor)))
    sizes = set(survey.tally(lambda facts: facts[:2]))
    if sizes == {(height, width)}:
        return height, width, pad, []
    were = f"{len(sizes):,} different sizes" if len(sizes) > 1 else "{}x{}".format(*sizes.pop())
    how = ", and padded to keep their proportions" if pad else ""
    choice = "" if image_size else " Choose another size with --image-size."
    return height, width, pad, [f"Images of {were} are resized to {height}x{width}{how}.{choice}"]


def _would_distort(survey: Survey, ratio: float, limit: float) -> bool:
    """Tells whether a common ratio of the sides would stretch many images beyond `limit`, or some grossly."""

    def distorted(factor: float) -> float:
        return survey.share(lambda facts: not 1 / factor < facts.width / facts.height / ratio < factor)

    return distorted(limit) >= _STRAY or distorted(2.5) >= 0.01


def _choose_channels(survey: Survey) -> tuple[int, list[str]]:
    """Makes every band a channel, except for transparency and for colour that is really grey."""
    layouts = survey.tally(lambda facts: (facts.bands, facts.pages))
    (bands, pages), alike = next(iter(layouts)), len(layouts) == 1
    notes = []
    if alike and pages > 1:
        notes.append(f"The {pages} pages of each file are read as its channels.")
    if unread := survey.tally(lambda facts: facts.unread_pages or (facts.pages > 1 and not alike))[True]:
        notes.append(
            f"Files with several frames or pages: {unread:,}. Only the first of each is used. "
            f"Pages become channels if every file is a TIFF with as many, up to {limits.CHANNELS}."
        )
    measured = survey.share(lambda facts: facts.measured_alpha or not facts.alpha) >= _STRAY
    if alike and (pages > 1 or (measured and bands not in (1, 3))):
        return bands * pages, notes

    def needed(facts: Facts) -> int:
        return 3 if facts.bands - facts.alpha == 1 else facts.bands - facts.alpha  # grey goes with colour

    (channels, count), *others = survey.tally(needed).most_common()
    if count <= (1 - _STRAY) * survey.counts.total():
        usual, other = (survey.where(lambda f, n=n: needed(f) == n) for n in (channels, others[0][0]))  # type: ignore[misc]
        first, second = (next(iter(part.counts)).bands for part in (usual, other))
        raise InputError(
            f"The files differ in their number of bands: {usual} have {first}, and {other} have {second}. "
            "Save them all with the same bands."
        )
    return 1 if channels == 3 and not any(facts.colour for facts in survey.counts) else channels, notes


def _stored_type(survey: Survey) -> str:
    if survey.share(lambda facts: facts.dtype == "float64") >= _STRAY:
        return "float64"
    return "uint8" if all(facts.dtype == "uint8" for facts in survey.counts) else "float32"


def _file_factors(survey: Survey) -> dict[str, float]:
    """Puts files of different types on one scale, or refuses them if there are two ways to do so."""
    kinds = sorted(survey.tally(lambda facts: facts.kind))
    if len(kinds) == 1:
        return {}
    parts = {kind: survey.where(lambda f, kind=kind: f.kind == kind and f.peak > 0) for kind in kinds}  # type: ignore[misc]
    peaks = {
        kind: part.quantile(lambda facts: facts.peak, 0.9) for kind, part in parts.items() if part.counts
    }
    for kind in peaks:
        if "8-bit" in peaks and all(facts.dtype == "uint8" for facts in parts[kind].counts):
            peaks[kind] = 255
    if not peaks or max(peaks.values()) <= 4 * min(peaks.values()):
        return dict.fromkeys(kinds, 1.0)
    factors = {}
    for kind, peak in peaks.items():
        whites = [white for white in (255, _WHITE[kind]) if white / 8 <= peak <= white * 1.5]
        if not whites:
            found = "; ".join(f"{kind} files reach {peak:g} ({parts[kind]})" for kind, peak in peaks.items())
            raise InputError(
                f"The files are on different scales: {found}. Their values could be the same units, or "
                "each type could have its own white. Save them all in one type, or remove the odd ones."
            )
        factors[kind] = 255 / whites[0]
    return dict.fromkeys(kinds, 1.0) | factors
