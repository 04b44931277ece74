"""Writes and reads the record of the images that a saved model was trained on.

The record is an NPZ file with each image's hash and signature, sorted by hash, and with the hashes of the
validation images that chose the model. It holds no pixels, labels or file names.
"""

import io
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpcnas.atomic import write_atomically
from hpcnas.data import cache, duplicates, neighbours, thumbnails
from hpcnas.errors import InputError

_COPIES, _NAME = "copies.npy", "record.npz"


class Record(NamedTuple):
    """Holds the hash and signature of each training image, and the hash of each validation image."""

    hashes: np.ndarray
    signatures: np.ndarray
    val_hashes: np.ndarray


def make(folder: Path, hashes: np.ndarray, train: np.ndarray, val: np.ndarray, earlier: str | None) -> bytes:
    """Returns the record of these images of a cache entry, added to the record in the file `earlier`."""
    record = Record(hashes[train], duplicates.read_signatures(folder)[train], hashes[val])
    return _packed([*([read(earlier)] if earlier else []), record])


def share(paths: list[Path]) -> Path:
    """Joins these records into one in the cache."""
    return cached(_packed([read(str(path)) for path in paths]))


def cached(record: bytes) -> Path:
    """Puts a record in the cache, where every rank is sure to see it."""
    return cache.entry("record", [record], lambda entry: write_atomically(entry / _NAME, record)) / _NAME


def _packed(records: list[Record]) -> bytes:
    hashes, signatures, val_hashes = map(np.concatenate, zip(*records, strict=True))
    hashes, first = np.unique(hashes, return_index=True)
    file = io.BytesIO()
    np.savez(file, hashes=hashes, signatures=signatures[first], val_hashes=np.unique(val_hashes))
    return file.getvalue()


def find(folder: Path, hashes: np.ndarray, record: Record) -> np.ndarray:
    """Returns a mask of the images of a cache entry that are in the record, or are near copies."""
    old_hashes, old_signatures, _ = record
    seen = np.isin(hashes, old_hashes)
    # The recorded images that are here unchanged have had their copies found already.
    missing = old_signatures[~np.isin(old_hashes, hashes)]
    if not len(missing):
        return seen

    def fill(entry: Path) -> None:
        np.save(entry / _COPIES, _near_copies(duplicates.read_signatures(folder), missing))

    # Every worker opens the data, and only the first should search it.
    seen[np.load(cache.entry("seen", [folder.name.encode(), missing.tobytes()], fill) / _COPIES)] = True
    return seen


def recognise(hashes: np.ndarray, signatures: np.ndarray, record: Record) -> tuple[np.ndarray, np.ndarray]:
    """Returns masks of the images that are in the record, and of near copies among the rest."""
    old_hashes, old_signatures, _ = record
    identical, near = np.isin(hashes, old_hashes), np.zeros(len(hashes), bool)
    others = np.flatnonzero(~identical)
    near[others[_near_copies(signatures[others], old_signatures)]] = True
    return identical, near


def _near_copies(signatures: np.ndarray, recorded: np.ndarray) -> np.ndarray:
    """Returns the indices of the signatures that lie unusually close to a recorded one."""
    with neighbours.one_thread():
        pairs, _ = neighbours.close_pairs(np.concatenate([signatures, recorded]), _reach)
    return pairs.one[(pairs.one < len(signatures)) & (pairs.other >= len(signatures))]


def _reach(spacing: neighbours.Spacing) -> np.ndarray:
    """Returns how far a copy's signature may lie. It is strict, since no thumbnail can confirm the match."""
    return np.maximum(0.45 * spacing.nearby, 0.1 * spacing.usual).clip(0, 0.2)


def read(path: str) -> Record:
    """Reads the record in this file, or raises an InputError that says how to get a sound one."""
    try:
        with Path(path).open("rb") as file:
            record = np.lib.npyio.NpzFile(file)
            hashes = record["hashes"].astype("<u8").ravel()
            signatures = record["signatures"].astype("<i2").reshape(len(hashes), thumbnails.SIGNATURE_SIZE)
            return Record(hashes, signatures, np.asarray(record.get("val_hashes", ()), "<u8").ravel())
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"Cannot read {path}, the record of the images that the saved model was trained on ({error}). "
            "Copy the model's folder again."
        ) from error
