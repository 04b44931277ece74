"""Turns labels and groups of any type into numbers from 0, and refuses labels that are not classes."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from hpcnas.data.arrays import as_array
from hpcnas.data.contents import Part, examples
from hpcnas.errors import InputError

_FEW_CLASSES = 10  # so few labels are never taken for ids or measurements
_NUMBER = re.compile(r"(?P<whole>[-+]?\d{1,18})(?P<fraction>[.,]\d+)?(?:[eE][-+]?\d+)? ?(?:%|°?[a-zµ]{1,2})?")
_QUOTED_LIST = re.compile(r"""[\[({] *(['"]).*\1,? *\1.*\1 *[\])}]""")
_GAPS = {"?", "na", "n.a.", "none", "null", "missing", "inf", "-inf"}
_ONE_CLASS = "Give each image exactly one class."


def clean(text: str) -> str:
    """Gives names that look the same one spelling, since macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", text).strip()


def label_texts(part: Part) -> list[str]:
    """Returns one label for each image, as text."""
    if isinstance(part.labels, list | tuple):
        _refuse_gaps_and_lists(part.labels, part.split)  # NumPy would turn a NaN among text into "nan"
    labels = as_array(part.labels, "labels")
    if labels.dtype == object:
        _refuse_gaps_and_lists(labels.ravel().tolist(), part.split)
    if labels.ndim == 2 and labels.shape[1] > 1:
        if not (np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all()):
            raise InputError(
                f"The {part.split} labels have {labels.shape[1]} columns but are not one-hot. {_ONE_CLASS}"
            )
        labels = labels.argmax(axis=1)
    if labels.dtype.kind == "f" and not (whole := np.isfinite(labels) & (labels == labels.round())).all():
        raise InputError(f"The {part.split} labels include {labels[~whole][0]}. Use whole numbers or text.")
    texts = _texts(labels, part, "labels")
    # A folder may be called nan, but in an array that is what astype(str) makes of a gap.
    for gap in ("", "nan", "<NA>") if isinstance(part.images, np.ndarray) else ("",):
        if gap in texts:
            raise _no_label(texts.index(gap), part.split, gap)
    if isinstance(part.images, np.ndarray) and part.split == "train":
        refuse_unless_classes(texts, "The labels")
    return texts


def group_texts(part: Part) -> list[str]:
    """Returns the name of each image's group, which is empty if it has none."""
    if part.groups is None:
        return [""] * len(part.images)
    # NumPy would turn every NaN among text into one group called "nan".
    kind = object if isinstance(part.groups, list | tuple) else None
    return _texts(np.asarray(part.groups, kind), part, "groups")


def refuse_unless_classes(texts: list[str], subject: str) -> None:
    """Refuses labels that are measurements, or that each name several classes."""
    counts = Counter(texts)
    if _are_measurements(counts):
        raise InputError(
            f"{subject} look like measurements or ids, not classes: {len(counts):,} different numbers for "
            f"{len(texts):,} images ({examples(counts)}). hpcnas classifies, so group them into a few "
            "ranges. If they are classes, put a word before each."
        )
    if gap := _mark_of_a_gap(counts):
        raise InputError(
            f"{subject} include '{gap}', which could be a class or mean that an image has no label. If "
            "it is a class, give it another name. If not, label those images or remove them."
        )
    if several := _with_several_classes(counts):
        raise InputError(
            f"{subject} give an image several classes, as in '{several}'. {_ONE_CLASS} If that is one class, "
            "join its words with underscores."
        )


def number_classes(texts: list[str], given_names: Sequence[str]) -> tuple[np.ndarray, tuple[str, ...]]:
    """Returns class numbers and names. Names that are all numbers sort as numbers, so 2 comes before 10."""
    names = sorted(set(texts))
    # Even one-shot data has three images of a class: one in each split.
    if len(names) >= _FEW_CLASSES and 2 * len(names) > len(texts):
        raise InputError(
            f"The labels look like ids, not classes: {len(names):,} different ones for {len(texts):,} images "
            f"({examples(names)}). Give labels that images share, with three or more images in a class."
        )
    numeric = all(re.fullmatch(r"-?\d{1,18}", name) for name in names)
    if numeric:
        names.sort(key=int)
    number = {name: index for index, name in enumerate(names)}
    if given_names and numeric:
        if int(names[0]) < 0 or int(names[-1]) >= len(given_names):
            raise InputError(
                f"There are {len(given_names)} class names, but the labels run from {names[0]} to "
                f"{names[-1]}. Give a name for each label, counting from 0."
            )
        names = [given_names[int(name)] for name in names]
        if repeated := [name for name, count in Counter(map(clean, names)).items() if count > 1]:
            raise InputError(f"Several labels have the class name {examples(repeated)}. Give each its own.")
    return np.array([number[text] for text in texts], np.int32), tuple(names)


def number_groups(parts: list[Part]) -> np.ndarray:
    """Returns a group number for each image. One that has no group is a group by itself."""
    names = [name for part in parts for name in group_texts(part)]
    first: dict[str, int] = {}
    return np.array([first.setdefault(name, i) if name else i for i, name in enumerate(names)], np.int32)


def _are_measurements(counts: Counter[str]) -> bool:
    """Tells measurements from classes. A few common values are classes even if fractions, like grade 0.5."""
    numbers = [match for label in counts if (match := _NUMBER.fullmatch(label))]
    if len(numbers) < max(_FEW_CLASSES, 0.9 * len(counts)):
        return False
    if any(match["fraction"] for match in numbers):
        return len(counts) > 2 * _FEW_CLASSES or counts.total() < 3 * len(counts)
    # Whole numbers are classes if they count from 0 or 1, if most are common, or if all are equally rare.
    counting = max(abs(int(match["whole"])) for match in numbers) < 1.25 * len(counts)
    rare = sum(count < 3 for count in counts.values())
    uneven = len(set(counts.values())) > 1
    sparse = 3 * rare > len(counts) > 2 * _FEW_CLASSES and counts.total() < 5 * len(counts)
    return sparse and uneven and not counting


def _mark_of_a_gap(labels: Collection[str]) -> str | None:
    """Finds NA or None among numbers, or a question mark among words. Among words, None is a class."""
    texts = [label for label in labels if not _NUMBER.fullmatch(label)]
    if 0 < len(texts) < len(labels) - 1 and all(label.lower() in _GAPS for label in texts):
        return texts[0]
    return "?" if [label for label in texts if len(label) == 1] == ["?"] else None


def _with_several_classes(labels: Collection[str]) -> str | None:
    """Finds a label such as a|b or ['a', 'b'], but not T-shirt/top, or a lineage such as Aves;Corvus."""
    all_bracketed = all(label[0] + label[-1] in ("[]", "{}", "()") for label in labels)
    for label in labels:
        if _QUOTED_LIST.fullmatch(label) or (all_bracketed and re.search(r"\w\.?,? +\w|,", label[1:-1])):
            return label
        numbers = re.fullmatch(r"\d+( \d+)+", label) and all(piece in labels for piece in label.split())
        if numbers or re.search(r"\S *\| *\S", label):
            return label
    for separator in ";,+&/ ":
        pieces = {
            label: [p.strip() for p in label.split(separator)] for label in labels if separator in label
        }
        if separator == ";":
            places = Counter(
                piece for piece, _ in {(p, i) for ps in pieces.values() for i, p in enumerate(ps)}
            )
            found = [
                label for label, ps in pieces.items() if any(p in labels or places[p] > 1 for p in ps if p)
            ]
        else:
            found = [label for label, ps in pieces.items() if all(piece in labels for piece in ps)]
        # Other marks also join the words of one name, as in "blue green" beside "blue" and "green".
        if found and (separator in ";," or len(found) >= max(2, len(labels) / 5)):
            return found[0]
    return None


def _refuse_gaps_and_lists(labels: Sequence[object], split: str) -> None:
    if set(map(type, labels)) <= {str, int}:
        return
    lengths = {len(label) if isinstance(label, list | tuple | np.ndarray) else None for label in labels}
    for index, label in enumerate(labels):
        if isinstance(label, set | frozenset) or (isinstance(label, list | tuple) and len(lengths) > 1):
            raise InputError(f"The {split} labels are lists of classes, such as {label}. {_ONE_CLASS}")
        if not isinstance(label, list | tuple | np.ndarray) and not _text(label):
            raise _no_label(index, split, label)


def _no_label(index: int, split: str, found: object) -> InputError:
    return InputError(f"Image {index} of the {split} data has no label, only '{found}'. Label or remove it.")


def _texts(array: np.ndarray, part: Part, what: str) -> list[str]:
    count = len(part.images)
    if array.shape not in ((count,), (count, 1)):
        raise InputError(
            f"There are {count:,} {part.split} images, but their {what} have shape {array.shape}. "
            "Give one for each image."
        )
    return [_text(value) for value in array.ravel().tolist()]


def _text(value: object) -> str:
    if isinstance(value, str):
        return clean(value)
    # These are how tables mark an empty cell. Pandas's NA cannot be compared, so it goes by its name.
    if value is None or str(value) == "<NA>" or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return clean(value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value))
