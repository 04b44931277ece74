"""Opens a decoded data set, and draws its splits."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hpcnas.data import checks, duplicates, groups, origins, scale_fitting, splits, store, training_record
from hpcnas.data.contents import SPLITS
from hpcnas.data.options import DataOptions
from hpcnas.data.preprocessing import Preprocessing
from hpcnas.data.scaling import Scaling
from hpcnas.errors import InputError


@dataclass(frozen=True, eq=False)
class Dataset:
    """Holds the decoded images with their labels, splits and scale."""

    folder: Path
    options: DataOptions
    name: str
    images: np.ndarray = field(repr=False)
    """[N, H, W, C]: the images of every split, memory-mapped and read-only."""
    labels: np.ndarray = field(repr=False)
    """int32 [N]: indices into `class_names`."""
    groups: np.ndarray = field(repr=False)
    """int32 [N]: images with the same number (copies, or a user's group) are never drawn apart."""
    train: np.ndarray = field(repr=False)
    """Indices into `images`, as are `val` and `test`. Sorted, so often class by class: shuffle to train."""
    val: np.ndarray = field(repr=False)
    test: np.ndarray = field(repr=False)
    leaked_val: np.ndarray = field(repr=False)
    """The images of `val` with a copy or a user's group in `train`, or that the saved model has seen."""
    leaked_test: np.ndarray = field(repr=False)
    """The same for `test`, against `train` and `val`."""
    seen: np.ndarray = field(repr=False)
    """bool [N]: the images that `options.trained_on` records, and their copies."""
    class_names: tuple[str, ...]
    standard_scaling: Scaling
    fingerprint: str
    """A hash of the decoded images, their labels and the splits."""
    imbalanced: bool
    preprocessing: Preprocessing
    notes: tuple[str, ...]
    """Lines that the user should see before a search."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.preprocessing.shape

    def scaling(self, standardise: bool = True) -> Scaling:
        """Returns the scale of the network's input: standardised by channel, or else from 0 to 1."""
        return self.standard_scaling if standardise else self.standard_scaling.unstandardised()

    def folds(self, k: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Returns the training and validation indices of each of k folds of `train` and `val` together."""
        pool = np.sort(np.concatenate([self.train, self.val]))
        return splits.folds(pool, self.labels, self.groups, self.seen, k, self.options)

    def sample(self, indices: np.ndarray, size: int) -> np.ndarray:
        """Returns a seeded, sorted sample of `size` indices, with the classes in proportion and none lost."""
        return splits.sample(np.sort(indices), self.labels, size, self.options.split_seed)

    def files(self, indices: np.ndarray) -> list[str | int]:
        """Returns the path of each of these images, or its row in the array that held it."""
        files = origins.files(self.folder)
        return [files[index] for index in indices.tolist()]

    def split_rows(self) -> Iterator[dict[str, str | int]]:
        """Yields the `file`, `label`, `split` and `group` of every image in use, in the data's order.

        Images that stay together without a group of the user's share a name such as "copies 12".
        """
        codes = np.full(len(self.labels), -1)
        for code, indices in enumerate((self.train, self.val, self.test)):
            codes[indices] = code
        copies = duplicates.read(self.folder)
        names = origins.group_names(self.folder)
        copied = np.bincount(copies)[copies] > 1
        numbers = np.unique(copies[copied], return_inverse=True)[1] + 1
        for index, number in zip(np.flatnonzero(copied).tolist(), numbers.tolist(), strict=True):
            names[index] = names[index] or f"copies {number}"
        columns = origins.files(self.folder), self.labels.tolist(), codes.tolist(), names
        for file, label, code, name in zip(*columns, strict=True):
            if code >= 0:
                yield {"file": file, "label": self.class_names[label], "split": SPLITS[code], "group": name}

    def record_of_training(self, indices: np.ndarray) -> bytes:
        """Records the images that a model was trained and validated on, for `DataOptions.trained_on`.

        `indices` are its training images. Those of any model that it started from are included.
        """
        hashes = store.read(self.folder)[1]["hash"]
        return training_record.make(self.folder, hashes, indices, self.val, self.options.trained_on)


def open_dataset(folder: str | Path, options: DataOptions = DataOptions()) -> Dataset:  # noqa: B008
    """Opens `Dataset.folder` in any process, with the same splits."""
    folder = Path(folder)
    about, records, images = store.read(folder)
    labels, users_groups = records["label"].copy(), records["group"].copy()
    copies = duplicates.read(folder)
    seen, validated = np.zeros((2, len(labels)), bool)
    if options.trained_on:
        earlier = training_record.read(options.trained_on)
        seen = groups.touching(copies, training_record.find(folder, records["hash"], earlier))
        validated = np.isin(records["hash"], earlier.val_hashes)

    together = users_groups
    if options.format > 1 and (copies != np.arange(len(copies))).any():
        together = groups.union(copies, groups.by_value(users_groups)).astype(np.int32)
    chosen = splits.split(labels, together, records["split"], seen, validated, options)
    train, val, test = chosen
    leaks = checks.leaks(chosen, copies, users_groups, seen)

    left_out = []
    if about.unreadable:
        left_out.append(f"Unreadable images left out: {about.unreadable:,}. See {folder / store.UNREADABLE}")
    if problem := checks.why_unusable(labels, chosen, about.class_names, together, users_groups):
        raise InputError(" ".join([problem, *left_out]))
    for array in (labels, together, seen, leaks.val, leaks.test, *chosen):
        array.flags.writeable = False

    fitted = scale_fitting.fit(images, records, train, about.preprocessing)

    fingerprint = hashlib.sha256(json.dumps([images.shape, about.class_names, len(train), len(val)]).encode())
    for array in (records["hash"], labels, together, *chosen):
        fingerprint.update(array.astype("<u8").tobytes())

    return Dataset(
        folder=folder,
        options=options,
        name=about.name,
        images=images,
        labels=labels,
        groups=together,
        train=train,
        val=val,
        test=test,
        leaked_val=leaks.val,
        leaked_test=leaks.test,
        seen=seen,
        class_names=about.class_names,
        standard_scaling=fitted.scaling,
        fingerprint=fingerprint.hexdigest()[:16],
        imbalanced=checks.is_imbalanced(labels, chosen),
        preprocessing=fitted.preprocessing,
        notes=(
            *left_out,
            *about.notes,
            *fitted.notes,
            *checks.class_notes(records, chosen, about.class_names),
            *checks.copy_notes(labels, copies, kept_together=together is not users_groups),
            *leaks.notes,
        ),
    )
