"""Writes the text that the `data` command prints."""

import numpy as np

from hpcnas.csv_text import printable
from hpcnas.data import store
from hpcnas.data.contents import SPLITS
from hpcnas.data.dataset import Dataset

_MOST_LINES = 30


def summarise(dataset: Dataset) -> str:
    """Describes a data set: its size, the images of each class and split, the notes and the scale."""
    height, width, channels = dataset.shape
    colour = {1: "grey", 3: "colour"}.get(channels, f"{channels} channels")
    depth = "" if dataset.images.dtype == np.uint8 else f" in {dataset.images.dtype}"
    total, classes, groups = len(dataset.labels), len(dataset.class_names), len(np.unique(dataset.groups))
    grouped = f", {groups:,} groups" if groups < total else ""
    unreadable = (dataset.folder / store.UNREADABLE).read_text("utf-8").splitlines()
    sections = [
        [f"{dataset.name}: {total:,} images, {height}x{width} {colour}{depth}, {classes:,} classes{grouped}"],
        _class_table(dataset),
        [f"Note: {note}" for note in dataset.notes],
        _first(unreadable, "unreadable images"),
        [
            "Mean         " + " ".join(f"{value:.6g}" for value in dataset.scaling().mean),
            "Deviation    " + " ".join(f"{value:.6g}" for value in dataset.scaling().std),
            f"Fingerprint  {dataset.fingerprint}",
            f"Cache        {dataset.folder}",
        ],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _class_table(dataset: Dataset) -> list[str]:
    names = [printable(name).replace("\r", r"\r").replace("\n", r"\n") for name in dataset.class_names]
    splits = (dataset.train, dataset.val, dataset.test)
    counts = np.transpose([np.bincount(dataset.labels[split], minlength=len(names)) for split in splits])
    width = max(len(name) for name in ("class", *names[:_MOST_LINES]))

    def line(name: str, row: np.ndarray) -> str:
        return f"{name:<{width}}" + "".join(f"{count:>11,}" for count in row)

    return [
        f"{'class':<{width}}" + "".join(f"{split:>11}" for split in SPLITS),
        *_first([line(name, row) for name, row in zip(names, counts, strict=True)], "classes"),
        line("all", counts.sum(axis=0)),
    ]


def _first(lines: list[str], what: str) -> list[str]:
    more = len(lines) - _MOST_LINES
    return [*lines[:_MOST_LINES], f"... and {more:,} more {what}"] if more > 0 else lines
