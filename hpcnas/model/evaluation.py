"""Scores a saved model on any labelled images."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np

from hpcnas.data import (
    Preprocessing,
    arrays,
    find_images,
    groups,
    labels,
    origins,
    store,
    thumbnails,
    training_record,
)
from hpcnas.data.contents import Contents, Part, counted, examples
from hpcnas.data.decode import decode_files, progress
from hpcnas.data.formats.table import plain_number
from hpcnas.data.sources import read_contents
from hpcnas.errors import InputError
from hpcnas.model.metrics import TITLES, Score, measure, scores_csv
from hpcnas.model.predictions import Predictions
from hpcnas.runs.model_card import ModelCard
from hpcnas.runs.ownership import write_unless_users
from hpcnas.runs.run import Run

FILES = ("metrics.csv", "predictions.csv")
_FEW_GROUPS = 20


@dataclass(frozen=True)
class Evaluation:
    """How a model did. `metrics` and `predictions` are lists of rows, as `pandas.DataFrame` takes them."""

    answers: Predictions = field(repr=False)
    scores: list[Score] = field(repr=False)
    accuracy: float
    trained_on: int | None
    """How many of the images it was trained on, near copies included. None if the model has no record."""
    missing: list[str]
    """The model's classes that have no image here."""
    unknown: list[str]
    """The classes here that the model does not know. Their images are left out."""
    notes: list[str]

    @cached_property
    def metrics(self) -> list[dict[str, Any]]:
        return [score.row() for score in self.scores]

    @cached_property
    def predictions(self) -> list[dict[str, Any]]:
        return self.answers.rows()

    def write(self, folder: str | Path) -> None:
        """Writes metrics.csv and predictions.csv. It replaces earlier ones, but none of the user's files."""
        files = dict(zip(FILES, (scores_csv(self.scores), self.answers.to_csv()), strict=True))
        folder = Path(folder).expanduser()
        with suppress(InputError):  # a manifest with only these files would disown those of an older run
            Run(folder).recognise_own_files()
        write_unless_users(folder, files)

    def __str__(self) -> str:
        resampled = "groups" if self.answers.has_groups else "images"
        return "\n".join(
            [
                *(f"Note: {note}" for note in self.notes),
                f"On {len(self.answers.labels):,} images, with 95% intervals from resampling {resampled}:",
                *(
                    f"  {TITLES[score.metric]:<18}{score}"
                    for score in self.scores
                    if score.class_name is None
                ),
            ]
        )


@dataclass(frozen=True)
class Evaluator:
    """Runs a model over labelled images, and scores its answers."""

    card: ModelCard
    classify: Callable[[np.ndarray], Iterator[np.ndarray]]  # from pixels to batches of probabilities
    images_at_once: int
    record: Path | None  # of the images that the model was trained on

    def evaluate(self, contents: Contents) -> Evaluation:
        """Scores the test split if there is one, and else all the images."""
        everything = [part for part in contents.parts if len(part.images)]
        parts = [part for part in everything if part.split == "test"] or everything
        texts = [text for part in parts for text in labels.label_texts(part)]
        numbers, unknown = _match_classes(texts, contents.class_names, self.card.class_names)
        unreadable: dict[int, str] = {}
        probabilities, hashes, signatures = self._run(parts, len(texts), unreadable)

        readable = np.delete(np.arange(len(texts)), list(unreadable))
        if not (known := numbers[readable] >= 0).any():
            raise InputError(f"no image could be read: {next(iter(unreadable.values()))}")
        kept, hashes = readable[known], hashes[known]
        files = origins.listed(parts)
        together = groups.union(groups.by_value(labels.number_groups(parts)[kept]), groups.by_value(hashes))
        names = self.card.class_names
        answers = Predictions(
            [files[at] for at in kept], numbers[kept], probabilities[known], names, together
        )

        missing = [names[number] for number in np.setdiff1d(range(len(names)), answers.labels)]
        trained_on, about_training = self._trained_on(answers, hashes, signatures[known])
        left_out = [f"{name} ({count:,})" for name, count in unknown.items()]
        notes = [
            *contents.notes,
            *["Only the data's test split is scored."] * (len(parts) < len(everything)),
            *counted("Classes that the model does not know, whose images are left out", left_out),
            *counted("Classes of the model that are missing here", missing),
            *counted("Unreadable images left out", [*unreadable.values()]),
            *_few_groups(answers),
            about_training,
        ]
        scores = measure(answers)
        return Evaluation(answers, scores, scores[0].value or 0.0, trained_on, missing, [*unknown], notes)

    def _run(self, parts: list[Part], count: int, unreadable: dict[int, str]) -> Iterable[np.ndarray]:
        """Returns the probabilities, hashes and signatures of the images, and notes the unreadable ones."""

        def readable() -> Iterator[np.ndarray]:
            decoded = (image for part in parts for image in _pixels(part, self.card.preprocessing))
            for index, image in enumerate(progress(decoded, count, "Evaluating")):
                if isinstance(image, np.ndarray):
                    yield image
                else:
                    unreadable[index] = str(image)

        found = [
            (
                np.concatenate([*self.classify(pixels)]),
                store.hashes_of(pixels),
                thumbnails.signatures(pixels, np.arange(len(pixels))),
            )
            for pixels in map(np.array, batched(readable(), self.images_at_once, strict=False))
        ]
        return [*map(np.concatenate, zip(*found, strict=True))] or np.empty((3, 0))

    def _trained_on(
        self, answers: Predictions, hashes: np.ndarray, signatures: np.ndarray
    ) -> tuple[int | None, str]:
        """Counts the images that the model was trained on, and says what that means for the scores."""
        if not self.record or not self.record.is_file() or not self.record.stat().st_size:
            return None, "The model has no record of its training images, so it may have seen some of these."
        record = training_record.read(str(self.record))
        identical, near = training_record.recognise(hashes, signatures, record)
        seen, note = identical | near, "The model was trained on none of these images."
        if seen.any():
            note = f"Of these {len(seen):,} images, the model was trained on {identical.sum():,}"
            note += f", and on near copies of {near.sum():,} more." if near.any() else "."
        if (validated := np.isin(hashes, record.val_hashes) & ~seen).any():
            note += f" It was chosen on {validated.sum():,}, which were its validation images."
        if (new := ~(seen | validated)).any() and not new.all():
            note += f" Without them, accuracy is {(answers.answers == answers.labels)[new].mean():.2%}."
        return int(seen.sum()), note


def _few_groups(answers: Predictions) -> Iterator[str]:
    if answers.has_groups and 1 < (count := answers.group_count) < _FEW_GROUPS:
        yield f"The images form only {count} groups, so the intervals may be too narrow."


def labelled_images(source: str | Path, scratch: Path, class_names: Sequence[str]) -> Contents:
    """Reads data as for training, and also a folder that holds just one of the model's classes."""
    top = Path(source).expanduser()
    inside = (
        [path for path in top.iterdir() if not path.name.startswith(".")] if source and top.is_dir() else []
    )
    if len(inside) == 1 and inside[0].is_dir() and labels.clean(inside[0].name) in class_names:
        files = [*map(str, find_images(inside[0].resolve()))]
        return Contents([Part("test", files, [inside[0].name] * len(files))])
    return read_contents(source, scratch)


def _pixels(part: Part, preprocessing: Preprocessing) -> Iterator[np.ndarray | InputError]:
    """Yields each image as the model takes it, or the reason why it cannot be read."""
    if isinstance(part.images, list):
        yield from decode_files(part.images, preprocessing, excused=InputError)
        return
    # Without its axis of channels, a batch of three grey images would be taken for one in colour.
    images = part.images if part.images.ndim == 4 else arrays.channels_last(part.images)
    for chunk in arrays.chunks(images, np.prod(preprocessing.shape) / np.prod(images.shape[1:])):
        yield from preprocessing.convert_arrays(chunk)


def _match_classes(
    texts: list[str], names_of_numbers: Sequence[str], class_names: Sequence[str]
) -> tuple[np.ndarray, dict[str, int]]:
    """Returns the model's number for each label, or -1, and how many images each unknown class has."""
    own = {name: number for number, name in enumerate(class_names)}
    counts = Counter(texts)
    names = {text: text for text in counts}
    if names_of_numbers and all(text.isdecimal() and int(text) < len(names_of_numbers) for text in counts):
        spelt = {text: labels.clean(names_of_numbers[int(text)]) for text in counts}
        # A model that was trained on the bare numbers knows the classes by those.
        names = spelt if set(map(labels.clean, own)) & {*spelt.values()} or not own.keys() & counts else names
    # A table's reader turns 1.0 into 1, but a folder of that name has made a class "1.0".
    as_in_tables = {plain_number(labels.clean(name)): name for name in class_names}
    names = {text: name if name in own else as_in_tables.get(name, name) for text, name in names.items()}
    if not own.keys() & names.values():
        raise InputError(
            f"the data's classes ({examples(names.values())}) are none of the model's ({examples(own)}). "
            "Classes are matched by name: rename them, or fine-tune the model with the train command"
        )
    unknown = {name: counts[text] for text, name in sorted(names.items()) if name not in own}
    return np.array([own.get(names[text], -1) for text in texts]), unknown
