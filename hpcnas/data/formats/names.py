"""Tells from the name of a folder or file whether it is a split, a fold, a shard or a mask."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from functools import lru_cache
from itertools import pairwise

from hpcnas.data.contents import SPLIT_NAMES, counted

UNLABELLED = "unlabelled"

_SPLIT_WORDS = {
    **SPLIT_NAMES,
    **{word + end: split for word, split in SPLIT_NAMES.items() for end in ("set", "data", "images")},
    **{"trn": "train", "tst": "test"},
    **dict.fromkeys(("unlabeled", "unlabelled", "unlabel", "unsorted", "unseen", "inference"), UNLABELLED),
    **dict.fromkeys(("pred", "predict", "prediction", "predictions"), UNLABELLED),
}
_CONTAINER_WORDS = {"images", "image", "imgs", "img", "jpegimages", "data", "dataset", "files"}
_FILLERS = {*_CONTAINER_WORDS, "set", "split", "photos", "pictures", "to", "for", "single"}
# What competitions add to the name of a split, as in test_public and test-jpg.
_QUALIFIERS = {"public", "private", "hidden", "blind", "final", "stg", "stage", "jpg", "jpeg", "png", "tif"}
_HELD_OUT_WORDS = {"eval", "evaluation", "holdout", "heldout", "validate", "tests"}
_FOLD_WORDS = {"fold", "folds", "kfold", "cv", "split", "splits", "crossval"}
_SHARD_WORDS = {"part", "partition", "shard", "batch", "chunk", "subset", "set", "folder", "archive", "vol"}
_SUBJECT_WORDS = {"patient", "subject", "participant", "donor", "case", "specimen", "slide", "lesion"}
_CLASS_WORDS = {"class", "cls", "label", "category", "grade", "digit", "type", "stage", "level"}
# Folders that hold the same images again, before or after some processing.
_VERSION_WORDS = {
    *("original", "originals", "augmented", "aug", "raw", "processed", "resized", "cropped", "copy"),
    *("rgb", "depth", "grayscale", "greyscale", "segmented"),
}
_CIRCUMSTANCE_WORDS = {
    *("indoor", "indoors", "outdoor", "outdoors", "inside", "outside", "internal", "external"),
    *("day", "night", "morning", "evening", "spring", "summer", "autumn", "winter", "old", "new", "extra"),
    *("left", "right", "front", "back", "side", "top", "bottom", "axial", "coronal", "sagittal"),
    *("lab", "field", "web", "phone", "camera", "google", "bing", "flickr"),
}
_NUMBER_WORDS = {
    *("one", "two", "three", "four", "five", "first", "second", "third", "fourth", "fifth"),
    *("ii", "iii", "iv", "st", "nd", "rd", "th", "of"),
}
MASK_WORDS = (
    *("mask", "masks", "seg", "segs", "segmentation", "segmentations", "segmap", "trimap", "trimaps"),
    *("label", "labels", "annotation", "annotations", "annot", "anno", "gt", "groundtruth", "superpixels"),
)


@lru_cache(4096)
def words(name: str) -> tuple[str, ...]:
    """Splits a name into lower-case words and numbers, so that trainLabels_2 gives train, labels and 2."""
    if name.lower() in SPLIT_NAMES:
        return (name.lower(),)
    found = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+", name)
    return tuple(" ".join(found).lower().replace("ground truth", "groundtruth").split())


@lru_cache(4096)
def split_word(name: str) -> str | None:
    """Returns the split that a name mentions, or UNLABELLED, or None if it mentions none or several."""
    found = {_SPLIT_WORDS[word] for word in words(name) if word in _SPLIT_WORDS}
    if UNLABELLED in found:
        return UNLABELLED
    return found.pop() if len(found) == 1 else None


def plain_split(name: str) -> str | None:
    """Returns the split of a name that says nothing else, as training_set does and freight_train does not."""
    split = split_word(name)
    return split if split and not _besides_the_split(name) else None


def splits_among(siblings: Collection[str]) -> dict[str, str]:
    """Returns the split of each name that is one. seg_train is a split only beside the like of seg_test."""
    mentions = {name: split for name in siblings if (split := split_word(name))}
    kinds = Counter(rest for rest, _ in {(_besides_the_split(n), split) for n, split in mentions.items()})
    return {n: split for n, split in mentions.items() if plain_split(n) or kinds[_besides_the_split(n)] > 1}


def may_be_held_out(name: str) -> bool:
    """Tells whether a name, such as holdout or eval_set, is that of some split other than training."""
    return "".join(word for word in words(name) if word not in _FILLERS) in _HELD_OUT_WORDS


def mentions_held_out(name: str) -> bool:
    """Tells whether a name, such as holdout_labels.csv, has a word for a split other than training."""
    found = words(name)
    return not _HELD_OUT_WORDS.isdisjoint((*found, *map("".join, pairwise(found))))


def says_nothing(name: str) -> bool:
    """Tells whether a name is that of a container, fold, shard or split, and so not that of a class."""
    return is_container(name) or is_part(name) or bool(plain_split(name))


def is_container(name: str) -> bool:
    """Tells whether a name, such as images, says nothing of what the images show."""
    rest = set(words(name)) - {"all"}  # on its own, ALL is a leukaemia
    return bool(rest) and (rest <= _CONTAINER_WORDS or name.lower() == "jpegimages")


def mentions_masks(name: str) -> bool:
    """Tells whether a name has a word for masks, as train_masks and with_mask both do."""
    return not set(words(name)).isdisjoint(MASK_WORDS) or name.lower().endswith("annot")


def is_masks(name: str) -> bool:
    """Tells whether a name says nothing but masks or labels, which with_mask does not."""
    return mentions_masks(name) and {*MASK_WORDS, *_FILLERS, "class", "object"}.issuperset(words(name))


def series(name: str) -> tuple[str, ...] | None:
    """Returns the words of a numbered or lettered name, such as site_A, or None for any other name."""
    rest = tuple(w for w in words(name) if not (re.fullmatch(r"\d+|[a-z]", w) or w in _NUMBER_WORDS))
    return rest if len(rest) < len(words(name)) else None


def is_numbered(siblings: Collection[str]) -> bool:
    """Tells whether names differ only in a number or letter, unless they say that they are classes."""
    found = {series(name) for name in siblings}
    return len(found) == 1 and (rest := found.pop()) is not None and _CLASS_WORDS.isdisjoint(rest)


def says_class(name: str) -> bool:
    """Tells whether a name is like class_1, grade_B or class_cat."""
    return words(name)[:1] == ("class",) or not _CLASS_WORDS.isdisjoint(series(name) or ())


def is_version(name: str) -> bool:
    """Tells whether a name, such as augmented, says how images were processed."""
    return not _VERSION_WORDS.isdisjoint(words(name))


def is_circumstance(name: str) -> bool:
    """Tells whether a name, such as outdoor or raw, says how images were made and not what they show."""
    return is_version(name) or not _CIRCUMSTANCE_WORDS.isdisjoint(words(name))


@lru_cache(4096)
def is_subject(name: str) -> bool:
    """Tells whether a name, such as patient_07, is that of someone whose images must stay in one split."""
    return not _SUBJECT_WORDS.isdisjoint(series(name) or ())


def note_on_subjects(folders: Iterable[str]) -> list[str]:
    return counted("Folders that are groups, whose images stay in one split", sorted(set(folders)))


@lru_cache(4096)
def is_fold(name: str) -> bool:
    """Tells whether a name is like fold_0, cv3 or split_1."""
    return not _FOLD_WORDS.isdisjoint(series(name) or ())


def is_part(name: str) -> bool:
    """Tells whether a name is that of a fold or shard, such as cv3, images_part_1 or images_001."""
    rest = series(name)
    if not rest:
        return False
    says_nothing = {*_CONTAINER_WORDS, "train"}.issuperset(rest)
    return is_fold(name) or says_nothing or not _SHARD_WORDS.isdisjoint(rest)


def parts_among(siblings: Collection[str]) -> list[str]:
    """Returns the folds or shards. A lone one, such as 12.banana_split, may be a class."""
    parts = [name for name in siblings if is_part(name)]
    fellows = Counter(map(series, parts))
    return [name for name in parts if fellows[series(name)] > 1]


def _besides_the_split(name: str) -> tuple[str, ...]:
    rest = (word for word in words(name) if word not in _SPLIT_WORDS and not word.isdigit())
    return tuple(word for word in rest if word not in _FILLERS and word not in _QUALIFIERS)
