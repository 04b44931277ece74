"""A decoded data set with its splits."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hpcnas.data import checks, scaling, splits, store
from hpcnas.data.options import DataOptions
from hpcnas.data.preprocessing import Preprocessing
from hpcnas.data.scaling import Scaling
from hpcnas.errors import InputError


@dataclass(frozen=True, eq=False)
class Dataset:
    folder: Path
    options: DataOptions
    name: str
    images: np.ndarray = field(repr=False)
    """uint8 [N, H, W, C]: the images of every split, memory-mapped and read-only."""
    labels: np.ndarray = field(repr=False)
    """int32 [N]: indices into `class_names`."""
    groups: np.ndarray = field(repr=False)
    """int32 [N]: images with the same number stay on one side of a split."""
    train: np.ndarray = field(repr=False)
    """Indices into `images`, as are `val` and `test`. Sorted, so often class by class: shuffle to train."""
    val: np.ndarray = field(repr=False)
    test: np.ndarray = field(repr=False)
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
        """Training and validation indices for each of k folds of `train` and `val` together."""
        pool = np.sort(np.concatenate([self.train, self.val]))
        return splits.folds(pool, self.labels, self.groups, k, self.options.split_seed)


def open_dataset(folder: str | Path, options: DataOptions = DataOptions()) -> Dataset:  # noqa: B008
    """Opens `Dataset.folder` in any process, with the same splits, without reading a pixel."""
    folder = Path(folder)
    about, records, images = store.read(folder)
    labels, groups = records["label"].copy(), records["group"].copy()
    train, val, test = chosen = splits.split(labels, groups, records["split"], options)
    left_out = []
    if about.unreadable:
        left_out.append(f"Unreadable images left out: {about.unreadable:,}. See {folder / store.UNREADABLE}")
    if problem := checks.why_unusable(labels, chosen, about.class_names):
        raise InputError(" ".join([problem, *left_out]))
    for array in (labels, groups, *chosen):
        array.flags.writeable = False

    fitted = scaling.fit(images, records, train, about.preprocessing)

    fingerprint = hashlib.sha256(json.dumps([images.shape, about.class_names, len(train), len(val)]).encode())
    for array in (records["hash"], labels, groups, *chosen):
        fingerprint.update(array.astype("<u8").tobytes())

    return Dataset(
        folder=folder,
        options=options,
        name=about.name,
        images=images,
        labels=labels,
        groups=groups,
        train=train,
        val=val,
        test=test,
        class_names=about.class_names,
        standard_scaling=fitted.scaling,
        fingerprint=fingerprint.hexdigest()[:16],
        imbalanced=checks.is_imbalanced(labels, chosen),
        preprocessing=fitted.preprocessing,
        notes=(*left_out, *about.notes, *fitted.notes, *checks.notes(records, chosen, about.class_names)),
    )
