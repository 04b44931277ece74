"""Reads the CIFAR-10 and CIFAR-100 archives, and the unpacked folders of their binary versions."""

import hashlib
import pickle
import re
import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np

from hpcnas.data import limits
from hpcnas.data.contents import Contents, Part
from hpcnas.data.named import NAMED
from hpcnas.errors import InputError

_BATCH = re.compile(r"(data_batch_[1-5]|test_batch|train|test)(\.bin)?")
_CLASS_NAMES = ("batches.meta", "meta", "batches.meta.txt", "fine_label_names.txt")
_SHAPE = (3, 32, 32)


def matches(path: Path) -> bool:
    if path.is_dir():
        return any((path / name).is_file() for name in ("data_batch_1", "data_batch_1.bin", "train.bin"))
    return "cifar" in path.name.lower() and path.name.lower().endswith((".tar.gz", ".tgz", ".tar"))


def files(path: Path) -> list[Path]:
    return sorted(file for file in path.iterdir() if _wanted(file.name)) if path.is_dir() else [path]


def read(path: Path, scratch: Path) -> Contents:
    trusted = _is_published(path)
    batches: dict[str, Part] = {}
    class_names: list[str] = []
    for name, data in _members(path):
        split = "test" if name.startswith("test") else "train"
        if name.endswith(".txt"):
            class_names = data.decode().split()
        elif name.endswith(".bin"):
            label_bytes = 1 if "batch" in name else 2  # CIFAR-100 has a coarse label before the fine one
            rows = np.frombuffer(data, np.uint8).reshape(-1, label_bytes + np.prod(_SHAPE))
            batches[name] = Part(split, _images(rows[:, label_bytes:]), rows[:, label_bytes - 1])
        elif not trusted:
            raise InputError(
                f"{path} holds pickles, which can run code, and is not an archive with a published SHA-256. "
                "Give the original .tar.gz, the binary version, or the name cifar10 or cifar100."
            )
        else:
            fields = pickle.loads(data, encoding="latin1")
            if name in _CLASS_NAMES:
                class_names = fields.get("fine_label_names") or fields["label_names"]
            else:
                batches[name] = Part(
                    split, _images(fields["data"]), fields.get("fine_labels") or fields["labels"]
                )
    if not batches:
        raise InputError(f"{path} holds no CIFAR batches. If it holds images, unpack it and give the folder.")
    return Contents([batches[name] for name in sorted(batches)], tuple(class_names))


def _wanted(name: str) -> bool:
    return name in _CLASS_NAMES or bool(_BATCH.fullmatch(name))


def _is_published(path: Path) -> bool:
    if path.is_dir():
        return False
    with path.open("rb") as file:
        checksum = hashlib.file_digest(file, "sha256").hexdigest()
    return any(checksum in NAMED[name].files.values() for name in ("cifar10", "cifar100"))


def _members(path: Path) -> Iterator[tuple[str, bytes]]:
    """Yields each file's name and bytes. An archive is read in memory, so none of its paths is written to."""
    cure = "That is not CIFAR."
    if path.is_dir():
        for file in files(path):
            if file.is_file():
                limits.check(file.stat().st_size, limits.FILE_BYTES, f"Bytes in {file}", cure)
                yield file.name, file.read_bytes()
        return
    with tarfile.open(path) as archive:
        for member in archive:
            name = PurePosixPath(member.name).name
            if member.isfile() and _wanted(name) and (content := archive.extractfile(member)):
                limits.check(member.size, limits.FILE_BYTES, f"Bytes in {name} of {path}", cure)
                yield name, content.read()


def _images(rows: np.ndarray) -> np.ndarray:
    return rows.reshape(-1, *_SHAPE).transpose(0, 2, 3, 1)
