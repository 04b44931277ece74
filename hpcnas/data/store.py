"""The files of a decoded data set. They hold nothing that depends on how it is split.

images.u8       all the images, uint8 [N, H, W, C], with no header
records.npy     a record for each image: see `_record_type`
about.json      an `About`
unreadable.txt  a line for each image that was left out
"""

import hashlib
import json
import math
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from hpcnas.data import duplicates, labels, limits, origins
from hpcnas.data.contents import SPLITS, Contents
from hpcnas.data.preprocessing import Preprocessing
from hpcnas.errors import InputError

VERSION = 1  # part of the cache key: raise it when the files or the decoding change
UNREADABLE = "unreadable.txt"


@dataclass(frozen=True)
class About:
    name: str
    class_names: tuple[str, ...]
    preprocessing: Preprocessing
    notes: tuple[str, ...]
    unreadable: int


def read_about(folder: Path) -> About:
    raw = json.loads((folder / "about.json").read_bytes())
    preprocessing = Preprocessing(**raw["preprocessing"])
    return About(
        raw["name"], tuple(raw["class_names"]), preprocessing, tuple(raw["notes"]), raw["unreadable"]
    )


def read(folder: Path) -> tuple[About, np.ndarray, np.ndarray]:
    """The description, the records and the images."""
    try:
        about = read_about(folder)
        records = np.load(folder / "records.npy")
        shape = (len(records), *about.preprocessing.shape)
        return about, records, np.memmap(folder / "images.u8", np.uint8, "r", shape=shape)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(
            f"The decoded data in {folder} is missing or damaged ({error}). Delete that folder and run "
            "again. On a cluster, set HPCNAS_CACHE to a folder that every node can read."
        ) from error


def write(folder: Path, name: str, contents: Contents, image_size: tuple[int, int] | None) -> None:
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

    preprocessing, notes = decode.plan(parts, image_size)
    _check_room(folder, name, len(classes) * math.prod(preprocessing.shape))
    records = np.zeros(len(classes), _record_type(preprocessing.channels))
    records["label"], records["group"] = classes, groups
    records["split"] = np.repeat([SPLITS.index(part.split) for part in parts], counts)

    unreadable = {}
    decoded = decode.progress(decode.decode(parts, preprocessing), len(records), "Decoding")
    with (folder / "images.u8").open("wb") as file:
        for index, image in enumerate(decoded):
            if isinstance(image, np.ndarray):
                file.write(image.tobytes())
            else:
                unreadable[index] = f"{image}\n"
    records = np.delete(records, list(unreadable))
    if not len(records):
        raise InputError(f"None of the images is readable. {unreadable[0].strip()}")
    _measure(folder / "images.u8", records, preprocessing.shape)

    about = About(name, class_names, preprocessing, (*contents.notes, *notes), len(unreadable))
    np.save(folder / "records.npy", records)
    (folder / UNREADABLE).write_text("".join(unreadable.values()), "utf-8", "backslashreplace")
    (folder / "about.json").write_text(json.dumps(asdict(about), indent=1))
    origins.write(folder, parts, unreadable)
    duplicates.write(folder, read(folder)[2], records)


def _record_type(channels: int) -> np.dtype:
    """With each image's hash and moments at hand, any split is checked without reading a pixel."""
    return np.dtype(
        [
            ("label", "<i4"),
            ("group", "<i4"),
            ("split", "u1"),
            ("hash", "<u8"),
            ("mean", "<f8", (channels,)),
            ("mean_square", "<f8", (channels,)),
        ]
    )


def _measure(images: Path, records: np.ndarray, shape: tuple[int, int, int]) -> None:
    size = math.prod(shape)
    step = max(1, 2**20 // size)
    with images.open("rb") as file:
        for start in range(0, len(records), step):
            batch = np.frombuffer(file.read(step * size), np.uint8).reshape(-1, shape[0] * shape[1], shape[2])
            planes = batch.transpose(0, 2, 1).astype(np.float64, order="C")
            rows = records[start : start + step]
            rows["hash"] = np.frombuffer(b"".join(hashlib.sha256(i.data).digest()[:8] for i in batch), "<u8")
            rows["mean"] = planes.mean(axis=2)
            rows["mean_square"] = np.square(planes).mean(axis=2)


def _check_room(folder: Path, name: str, size: int) -> None:
    limits.check_unpacked(size, name)
    if size > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"{name} needs {size / 1e9:.1f} GB when decoded, but {folder.parent} has {free / 1e9:.1f} GB "
            "free. Set HPCNAS_CACHE to a larger disk, or use a smaller --image-size."
        )
