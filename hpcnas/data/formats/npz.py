"""Reads a NumPy archive with the names of Keras (x_train, y_train) or of MedMNIST (train_images)."""

import re
import shutil
import zipfile
from pathlib import Path

import numpy as np

from hpcnas.data import limits
from hpcnas.data.contents import SPLIT_NAMES, SPLITS, Contents, Part, examples
from hpcnas.errors import InputError

_ROLES = {
    **dict.fromkeys(("x", "images", "image", "imgs", "data"), "images"),
    **dict.fromkeys(("y", "labels", "label", "targets", "target"), "labels"),
    **dict.fromkeys(("groups", "group"), "groups"),
    "class_names": "class_names",
}


def matches(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() == ".npz"


def files(path: Path) -> list[Path]:
    return [path]


def read(path: Path, scratch: Path) -> Contents:
    found: dict[tuple[str, str], np.ndarray] = {}
    unused = []
    with zipfile.ZipFile(path) as archive:
        limits.check_unpacked(sum(member.file_size for member in archive.infolist()), path)
        names = [member.removesuffix(".npy") for member in archive.namelist()]
        for member, name in zip(archive.namelist(), names, strict=True):
            key = _split_and_role(name)
            if key is None:
                unused.append(name)
            elif key in found:
                raise InputError(f"{path} holds the {' '.join(key)} twice: {examples(names, 10)}. Keep one.")
            else:
                found[key] = _array(archive, member, scratch / "-".join(key))

    parts = []
    for split in SPLITS:
        images, labels, groups = (found.get((split, role)) for role in ("images", "labels", "groups"))
        if images is not None and labels is not None:
            parts.append(Part(split, np.atleast_1d(images), labels, groups))
        elif (
            (split == "train" and ("test", "images") not in found) or images is not None or labels is not None
        ):
            raise InputError(
                f"{path} lacks the {split} {'images' if images is None else 'labels'}: it holds "
                f"{examples(names, 10) or 'nothing'}. Name the arrays x_{split} and y_{split}."
            )
    class_names = tuple(np.ravel(found.get(("train", "class_names"), [])).astype(str).tolist())
    return Contents(parts, class_names, (f"Arrays not used: {examples(unused)}.",) if unused else ())


def _split_and_role(name: str) -> tuple[str, str] | None:
    words = re.split(r"[-_ ]", name.lower())
    split = next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), "train")
    role = _ROLES.get("_".join(word for word in words if word not in SPLIT_NAMES))
    return (split, role) if role else None


def _array(archive: zipfile.ZipFile, member: str, copy: Path) -> np.ndarray:
    with archive.open(member) as packed, copy.open("wb") as unpacked:
        shutil.copyfileobj(packed, unpacked)
    try:
        return np.lib.format.open_memmap(copy, "r")
    except ValueError as error:
        raise InputError(
            f"Cannot read {member} in {archive.filename} ({error}). Python objects are never unpickled: "
            "save plain arrays of numbers or text, such as labels.astype(str)."
        ) from error
