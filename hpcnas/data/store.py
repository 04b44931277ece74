"""Writes and reads the files of a decoded data set. They hold nothing that depends on how it is split.

images.raw      all the images [N, H, W, C], in the preprocessing's type, with no header
records.npy     a record for each image: see `_record_type`
about.json      an `About`
unreadable.txt  a line for each image that was left out
"""

import hashlib
import json
import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hpcnas.data import duplicates, labels, limits, origins, scale_fitting, values
from hpcnas.data.contents import SPLITS, Contents
from hpcnas.data.options import DataOptions
from hpcnas.data.preprocessing import Preprocessing
from hpcnas.errors import InputError

VERSION = 8  # part of the cache key: raise it when the files or the decoding change
UNREADABLE = "unreadable.txt"
_IMAGES = "images.raw"


@dataclass(frozen=True)
class About:
    """Describes a cache entry. `unreadable` counts the images that were left out."""

    name: str
    class_names: tuple[str, ...]
    preprocessing: Preprocessing
    notes: tuple[str, ...]
    unreadable: int


def _read_about(folder: Path) -> About:
    raw = json.loads((folder / "about.json").read_bytes())
    preprocessing = read_preprocessing(raw["preprocessing"])
    return About(
        raw["name"], tuple(raw["class_names"]), preprocessing, tuple(raw["notes"]), raw["unreadable"]
    )


def read(folder: Path) -> tuple[About, np.ndarray, np.ndarray]:
    """Returns the description, the records and the memory-mapped images."""
    try:
        about = _read_about(folder)
        records = np.load(folder / "records.npy")
        shape = (len(records), *about.preprocessing.shape)
        return about, records, np.memmap(folder / _IMAGES, about.preprocessing.dtype, "r", shape=shape)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(
            f"The decoded data in {folder} is missing or damaged ({error}). Delete that folder and run "
            "again. On a cluster, set HPCNAS_CACHE to a folder that every node can read."
        ) from error


def write(folder: Path, name: str, contents: Contents, options: DataOptions) -> None:
    """Decodes the contents into a new cache entry."""
    from hpcnas.data import decode  # brings in Pillow, which reading never needs

    parts = [part for part in contents.parts if len(part.images)]
    parts.sort(key=lambda part: SPLITS.index(part.split))
    counts = [len(part.images) for part in parts]
    if not parts or parts[0].split != "train":
        raise InputError(f"{name} has no training images.")
    limits.check(sum(counts), limits.IMAGES, f"Images in {name}", "Use a part of them.")
    texts = [text for part in parts for text in labels.label_texts(part)]
    classes, class_names = labels.number_classes(texts, contents.class_names)
    limits.check(len(class_names), limits.CLASSES, f"Classes in {name}", "Check that the labels are classes.")
    if len(class_names) < 2:
        raise InputError(f"{name} has only one class, '{class_names[0]}'. A classifier needs two or more.")
    groups = labels.number_groups(parts)

    with (folder / _IMAGES).open("wb") as output:
        preprocessing, notes, unreadable = decode.write_images(parts, options, output)
    if len(unreadable) == len(classes):
        raise InputError(f"None of the images is readable. {unreadable[0]}")
    records = np.zeros(len(classes), _record_type(preprocessing))
    records["label"], records["group"] = classes, groups
    records["split"] = np.repeat([SPLITS.index(part.split) for part in parts], counts)
    records = np.delete(records, list(unreadable))
    _measure(folder / _IMAGES, records, preprocessing)

    about = About(name, class_names, preprocessing, (*contents.notes, *notes), len(unreadable))
    np.save(folder / "records.npy", records)
    reasons = "".join(" ".join(reason.splitlines()) + "\n" for reason in unreadable.values())
    (folder / UNREADABLE).write_text(reasons, "utf-8", "backslashreplace")
    content = asdict(about) | {"preprocessing": preprocessing.to_json()}
    (folder / "about.json").write_text(json.dumps(content, indent=1))
    images = read(folder)[2]
    _check_scales(images, records, preprocessing)
    origins.write(folder, parts, unreadable)
    duplicates.write(folder, images, records)


def read_preprocessing(content: dict[str, Any]) -> Preprocessing:
    """Reads a saved preprocessing of any format."""
    if "dtype" in content:
        return Preprocessing.from_json(content)
    from hpcnas.data.format1 import Format1Preprocessing  # it brings in Pillow

    return Format1Preprocessing.from_json(content)


def hashes_of(images: np.ndarray) -> np.ndarray:
    """Returns a 64-bit hash of each image's pixels."""
    digests = (hashlib.sha256(image.data).digest()[:8] for image in np.ascontiguousarray(images))
    return np.frombuffer(b"".join(digests), "<u8")


def _record_type(preprocessing: Preprocessing) -> np.dtype:
    """Returns the fields that describe an image, with which a split is checked without reading a pixel."""
    statistics = ("mean", "mean_square") if preprocessing.dtype == "uint8" else ("level",)
    fields = [("label", "<i4"), ("group", "<i4"), ("split", "u1"), ("hash", "<u8"), ("peak", "<f4")]
    return np.dtype([*fields, *((name, "<f8", (preprocessing.channels,)) for name in statistics)])


def _measure(images: Path, records: np.ndarray, preprocessing: Preprocessing) -> None:
    """Fills in each image's hash and statistics. It reads the file, since mapped pages would add up."""
    size = math.prod(preprocessing.shape)
    step = max(1, 2**19 // size)
    with images.open("rb") as file:
        for start in range(0, len(records), step):
            batch = np.fromfile(file, preprocessing.dtype, step * size).reshape(-1, *preprocessing.shape)
            rows = records[start : start + step]
            rows["hash"] = hashes_of(batch)
            if batch.dtype != np.uint8:
                rows["level"], rows["peak"] = values.brightness(batch)
                continue
            planes = batch.reshape(len(batch), -1, batch.shape[3]).transpose(0, 2, 1).astype(float, order="C")
            rows["mean"] = planes @ np.ones(planes.shape[2]) / planes.shape[2]
            rows["mean_square"] = np.vecdot(planes, planes) / planes.shape[2]
            rows["peak"] = batch.reshape(len(batch), -1).max(axis=1)


def _check_scales(images: np.ndarray, records: np.ndarray, preprocessing: Preprocessing) -> None:
    """Refuses a given validation or test split if a trained model would refuse most of its images."""
    train, *others = (np.flatnonzero(records["split"] == number) for number in range(len(SPLITS)))
    if not len(train) or len(train) == len(records):
        return
    expected = scale_fitting.fit(images, records, train, preprocessing).preprocessing.training_range
    for split, indices in zip(SPLITS[1:], others, strict=True):
        sample = indices[:: 1 + len(indices) // 64]
        found = [expected.mismatches(images[index][None]) for index in sample] if expected else []
        problems = [problem[0] for problem in found if problem]
        if 2 * len(problems) > len(sample):
            raise InputError(
                f"The {split} images are on another scale than the training images. In one of them, the "
                f"{problems[0]}. Scale every split in the same way."
            )
