"""Finds segmentation masks, which are image files that describe another image and are no examples."""

import os
import random
import re
import warnings
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hpcnas.data.files import Tree
from hpcnas.data.formats import names

_WORD = "|".join((*names.MASK_WORDS, r"ground[-_ ]?truth"))
_AFFIX = re.compile(rf"[-_. ](?:{_WORD})(?:[-_. ]?\d{{1,2}})?$|^(?:{_WORD})[-_. ]?|(?<=\d)(?:{_WORD})$")
_INFIX = re.compile(rf"[-_. ](?:{_WORD})(?=[-_. ])")
_IMAGE_AFFIX = re.compile(
    r"[-_. ]?(?:image|img|rgb|raw|sat)$|^(?:image|img)[-_. ]?|[-_. ](?:image|img)(?=[-_. ])"
)
_HINTS = ("mask", "seg", "trimap", "label", "anno", "gt", "truth", "superpixels")
_MOST_MASK_COLOURS = 32
_SAMPLE = 5  # files that are opened to judge a kind of file
_NAMES_SAMPLED = 200
_MOST_KINDS = 8  # of affixes and of folder names, so that few files are opened in all
_MASK_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "PPM", "WEBP")


def remove(tree: Tree) -> tuple[Tree, list[str]]:
    """Returns the tree without its masks, and the masks."""
    folders = set(_mask_folders(tree))
    affixes = _mask_affixes(tree)
    kept, masks = {}, []
    for folder, files in tree.items():
        if folders and any(folder[:end] in folders for end in range(1, len(folder) + 1)):
            masks += files
        elif found := _masks_among(files, "".join(folder[-1:])) | _masks_with(affixes, files):
            masks += [file for file in files if file in found]
            if len(found) < len(files):
                kept[folder] = [file for file in files if file not in found]
        else:
            kept[folder] = files
    return kept, masks


def _stem(file: str) -> str:
    """Returns a file's name in lower case, without its folder and suffix."""
    return file.rpartition(os.sep)[2].rpartition(".")[0].lower()


def _masks_among(files: list[str], folder: str) -> set[str]:
    """Finds x_mask.png or mask_x.png beside x.png, and a PNG of a few colours beside its JPEG."""
    start = files[0].rindex(os.sep) + 1
    listed = "/".join([file[start:] for file in files]).lower()  # one search is quicker than one a file
    masks = set()
    if any(hint in listed for hint in _HINTS):
        stems = {file: _stem(file) for file in files}
        subjects = {file: _without_mask_word(name) for file, name in stems.items()}
        images = {name for file, name in stems.items() if subjects[file] == name}
        images |= {_IMAGE_AFFIX.sub("", name) for name in images}
        named = [file for file in files if subjects[file] != stems[file]]
        paired = [file for file in named if subjects[file] in images]
        # Names suffice if most images have a mask, though not in a class such as with_mask.
        usual = 2 * len(paired) >= len(files) - len(named)
        if paired and (_look_like_masks(paired) or (usual and not names.mentions_masks(folder))):
            orphans = [file for file in named if subjects[file] not in images]
            masks = {*paired, *(orphans if _look_like_masks(orphans) else ())}
    if ".png" in listed and (".jp" in listed or ".tif" in listed):
        photos = {_stem(file): file for file in files if not file.lower().endswith(".png")}
        twins = [file for file in files if file.lower().endswith(".png") and _stem(file) in photos]
        if _look_like_masks(twins) and not _look_like_masks([photos[_stem(file)] for file in twins]):
            masks.update(twins)
    return masks


def _mask_affixes(tree: Tree) -> list[tuple[str, str]]:
    """Finds what masks add before or after their image's name where that is no known word, as in x_m.png."""
    folders = list(tree.values())
    draw = random.Random(0)
    images: dict[tuple[str, str], dict[str, str]] = {}  # by affix, and then by the possible mask
    for files in draw.choices(folders, list(map(len, folders)), k=_NAMES_SAMPLED) if folders else ():
        folder, name = _folder_and_name(file := draw.choice(files))
        for cut in range(1, len(name)):
            for affix, rest in ((("", name[cut:]), name[:cut]), ((name[:cut], ""), name[cut:])):
                if not "".join(affix).isdigit() and (image := _with_any_suffix(folder + rest, files)):
                    images.setdefault(affix, {})[file] = image
    return [
        affix
        for affix in sorted(images, key=lambda affix: -len(images[affix]))[:_MOST_KINDS]
        if _look_like_masks(list(images[affix]))
        and not any(map(_looks_like_a_mask, _sample(list(images[affix].values()))))
    ]


def _masks_with(affixes: list[tuple[str, str]], files: list[str]) -> set[str]:
    masks = set()
    for before, after in affixes:
        for file in files:
            folder, name = _folder_and_name(file)
            rest = name.removeprefix(before).removesuffix(after)
            if rest != name and (_with_any_suffix(folder + rest, files) or _looks_like_a_mask(file)):
                masks.add(file)
    return masks


def _folder_and_name(file: str) -> tuple[str, str]:
    folder, separator, name = file.rpartition(os.sep)
    return folder + separator, name.rpartition(".")[0]


def _with_any_suffix(path: str, files: list[str]) -> str | None:
    """Finds the file at a path that lacks its suffix, among the sorted files of a folder."""
    first = bisect_left(files, f"{path}.")
    return next((file for file in files[first : first + 3] if file.rpartition(".")[0] == path), None)


def _names_that_hold_masks(tree: Tree) -> set[str]:
    """Finds a name such as roi, if several classes have such a folder and its files look like masks."""
    firsts: dict[str, list[str]] = {}
    for folder, files in tree.items():
        if len(folder) > 1 and not names.says_nothing(folder[-2]):
            firsts.setdefault(folder[-1], []).append(files[0])
    common = sorted(firsts, key=lambda name: -len(firsts[name]))[:_MOST_KINDS]
    found = {name for name in common if len(firsts[name]) > 1 and _look_like_masks(firsts[name])}
    others = [files[0] for folder, files in tree.items() if found and found.isdisjoint(folder)]
    return set() if any(map(_looks_like_a_mask, _sample(others))) else found


def _mask_folders(tree: Tree) -> Iterator[tuple[str, ...]]:
    """Finds the folders whose files are masks of the images beside them."""
    folders = {folder[:end] for folder in tree for end in range(1, len(folder) + 1)}
    mentioning = set(filter(names.mentions_masks, {folder[-1] for folder in folders}))
    suspicious = mentioning | _names_that_hold_masks(tree)
    suspects = {folder for folder in folders if folder[-1] in suspicious}
    under: dict[tuple[str, ...], list[tuple[str, ...]]] = {suspect[:-1]: [] for suspect in suspects}
    for folder in tree if suspects else ():
        for end in range(len(folder) + 1):
            if folder[:end] in under:
                under[folder[:end]].append(folder)

    for parent, below in under.items():
        inside: dict[str, list[str]] = {}  # by the parent's child, with "" for the parent's own files
        for folder in below:
            inside.setdefault("".join(folder[len(parent) :][:1]), []).extend(tree[folder])
        beside: dict[str, list[tuple[str, str]]] = {}
        for child, files in inside.items():
            if child not in suspicious:
                for file in files:
                    beside.setdefault(_subject(file), []).append((child, file))
        # Beside no_mask, the name mask is that of a class.
        telling = all(names.is_masks(name) or names.split_word(name) for name in mentioning & inside.keys())
        for child in suspicious & inside.keys():
            if _are_masks(inside[child], beside, by_name=telling and child in mentioning):
                yield (*parent, child)


def _are_masks(files: list[str], beside: dict[str, list[tuple[str, str]]], by_name: bool) -> bool:
    """Tells masks from a class such as face_mask, whose files may be numbered like those of face."""
    namesakes = [beside[subject] for subject in map(_subject, files) if subject in beside]
    if 2 * len(namesakes) < len(files):
        images = _sample([found[0][1] for found in beside.values()]) if by_name else []
        return bool(images) and _look_like_masks(files) and not any(map(_looks_like_a_mask, images))
    folders = Counter(folder for found in namesakes for folder, _ in found)
    no_classes = all(not name or names.is_container(name) or names.plain_split(name) for name in folders)
    one_for_each_image = len(folders) > 1 and folders.total() == len(namesakes)
    if by_name and (no_classes or one_for_each_image):
        return True
    return _look_like_masks(files) and not _look_like_masks([found[0][1] for found in namesakes])


def _without_mask_word(name: str) -> str:
    shorter = _AFFIX.sub("", name, count=1)
    return shorter if shorter != name else _INFIX.sub("", name, count=1)


def _subject(file: str) -> str:
    """Returns what the names of an image and of its mask have in common."""
    return _IMAGE_AFFIX.sub("", _without_mask_word(_stem(file)))


def _sample(files: list[str]) -> list[str]:
    return files[:: max(1, len(files) // _SAMPLE)]


def _look_like_masks(files: list[str]) -> bool:
    return bool(files) and all(map(_looks_like_a_mask, _sample(files)))


def _looks_like_a_mask(file: str) -> bool:
    """Tells whether an image has few colours or, as a mask saved as a JPEG, is nearly all black and white."""
    from PIL import Image

    try:
        if not Path(file).is_file():  # opening a pipe would wait for ever
            return False
        with warnings.catch_warnings(action="ignore"), Image.open(file, formats=_MASK_FORMATS) as image:
            small = image.resize((64, 64), Image.Resampling.NEAREST)
    except OSError, ValueError, SyntaxError, Image.DecompressionBombError:
        return False
    pixels = np.asarray(small).reshape(64 * 64, -1)
    if len(np.unique(pixels, axis=0)) <= _MOST_MASK_COLOURS:
        return True
    return small.mode in ("L", "RGB") and bool(((pixels > 32) & (pixels < 224)).mean() < 0.02)
