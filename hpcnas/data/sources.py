"""Makes a data set of what the user gives: a name, a path or arrays."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from numpy.typing import ArrayLike

from hpcnas.data import arrays, cache, formats, named, store
from hpcnas.data.contents import Contents, Part
from hpcnas.data.dataset import Dataset, open_dataset
from hpcnas.data.labels import group_texts, label_texts
from hpcnas.data.named import NAMED
from hpcnas.data.options import DataOptions
from hpcnas.errors import InputError

_DEFAULTS = DataOptions()


def prepare(source: str | Path, options: DataOptions = _DEFAULTS) -> Dataset:
    """Returns the data set with this name or path, which is fetched and decoded unless it is cached."""
    name = _name(source)
    if name is None:
        return open_dataset(_decoded_path(source, options), options)
    dataset = open_dataset(_decoded_named(name, options), options)
    if Path(source).exists():
        note = f"This is the standard {name}. For the folder or file of that name here, write ./{source}"
        return replace(dataset, notes=(note, *dataset.notes))
    return dataset


def peek(source: str | Path, options: DataOptions = _DEFAULTS) -> tuple[tuple[int, int, int], int]:
    """Returns the images' shape and the number of classes. It never downloads, but may decode a path."""
    if name := _name(source):
        height, width, channels = NAMED[name].shape
        height, width = options.image_size or (height, width)
        return (height, width, channels), NAMED[name].classes
    about, _, _ = store.read(_decoded_path(source, options))
    return about.preprocessing.shape, len(about.class_names)


def from_arrays(
    images: ArrayLike,
    labels: ArrayLike,
    *,
    test: tuple[ArrayLike, ArrayLike] | None = None,
    val: tuple[ArrayLike, ArrayLike] | None = None,
    groups: ArrayLike | None = None,
    options: DataOptions = _DEFAULTS,
) -> Dataset:
    """Makes a data set of arrays. `test` and `val` are (images, labels), and `groups` goes with `images`."""
    parts = [_part("train", images, labels, groups)]
    for split, pair in (("val", val), ("test", test)):
        if pair is not None:
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise InputError(f"Give `{split}` as a pair: (images, labels).")
            parts.append(_part(split, *pair))
    return open_dataset(_decoded("arrays", _key_of(parts), lambda _: Contents(parts), options), options)


def read_contents(source: str | Path, scratch: Path) -> Contents:
    """Lists the images and labels of a data set without decoding them. Arrays are unpacked into `scratch`."""
    if not (name := _name(source)):
        return formats.read(_path(source), scratch)
    contents = formats.read(named.fetch(name), scratch)
    return replace(contents, class_names=contents.class_names or NAMED[name].class_names)


def _name(source: str | Path) -> str | None:
    """Returns the name of the standard data set that is meant, if any."""
    if isinstance(source, Path) and source.exists():  # Path("./mnist") forgets its "./"
        return None
    name = str(source).lower().replace("cifar-", "cifar").replace("_", "-")
    return name if name in NAMED else None


def _decoded_named(name: str, options: DataOptions) -> Path:
    return _decoded(name, [repr(NAMED[name].files).encode()], partial(read_contents, name), options)


def _decoded_path(source: str | Path, options: DataOptions) -> Path:
    path, as_format_1 = _path(source), options.format == 1
    key = cache.stamps(formats.files(path, as_format_1))
    return _decoded(path.name, key, lambda scratch: formats.read(path, scratch, as_format_1), options)


def _path(source: str | Path) -> Path:
    path = Path(source).expanduser().absolute()
    if source == "" or not path.exists():
        raise InputError(f"No data at '{source}'. Give a path that exists, or one of: {', '.join(NAMED)}.")
    # A link to a file keeps its own name, which tells the format, and its own neighbours.
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def _decoded(name: str, key: Iterable[bytes], read: Callable[[Path], Contents], options: DataOptions) -> Path:
    """Returns the cache entry for a key, after decoding what `read` finds if the entry is new."""

    def fill(folder: Path) -> None:
        with TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as scratch:
            store.write(folder, name, read(Path(scratch)), options)

    decoding = (
        store.VERSION,
        options.format,
        options.image_size,
        options.channel_axis,
        options.high_resolution,
    )
    return cache.entry(name, chain([repr(decoding).encode()], key), fill)


def _part(split: str, images: ArrayLike, labels: ArrayLike, groups: ArrayLike | None = None) -> Part:
    images = arrays.as_array(images, "images")
    arrays.channels_last(images)  # refuses what is not images before it is hashed
    return Part(split, images, labels, groups)


def _key_of(parts: list[Part]) -> Iterator[bytes]:
    """Yields the cache's key for arrays, which is their whole content."""
    for part in parts:
        images = arrays.as_array(part.images, "images")
        yield repr(
            (part.split, images.shape, images.dtype.str, label_texts(part), group_texts(part))
        ).encode()
        yield from (chunk.tobytes() for chunk in arrays.chunks(images))
