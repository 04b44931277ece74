"""Finds segmentation masks, which are image files that describe another image and are no examples."""

import os
import re
from collections import Counter
from collections.abc import Iterator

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
_SAMPLE = 5


def remove(tree: Tree) -> tuple[Tree, list[str]]:
    """Returns the tree without its masks, and the masks."""
    folders = set(_mask_folders(tree))
    kept, masks = {}, []
    for folder, files in tree.items():
        if folders and any(folder[:end] in folders for end in range(1, len(folder) + 1)):
            masks += files
        elif found := _masks_among(files, "".join(folder[-1:])):
            masks += [file for file in files if file in found]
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


def _mask_folders(tree: Tree) -> Iterator[tuple[str, ...]]:
    """Finds the folders that are named for masks and whose files are named after images beside them."""
    folders = {folder[:end] for folder in tree for end in range(1, len(folder) + 1)}
    suspects = {folder for folder in folders if names.mentions_masks(folder[-1])}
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
            if not names.mentions_masks(child):
                for file in files:
                    beside.setdefault(_subject(file), []).append((child, file))
        suspected = [child for child in inside if names.mentions_masks(child)]
        # Beside no_mask, the name mask is that of a class.
        telling = {child for child in suspected if names.is_masks(child) or names.split_word(child)}
        for child in suspected:
            if _are_masks(inside[child], beside, by_name=len(telling) == len(suspected)):
                yield (*parent, child)


def _are_masks(files: list[str], beside: dict[str, list[tuple[str, str]]], by_name: bool) -> bool:
    """Tells masks from a class such as face_mask, whose files may be numbered like those of face."""
    namesakes = [beside[subject] for subject in map(_subject, files) if subject in beside]
    if 2 * len(namesakes) < len(files):
        return False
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


def _look_like_masks(files: list[str]) -> bool:
    sample = files[:: max(1, len(files) // _SAMPLE)]
    return bool(sample) and all(map(_looks_like_a_mask, sample))


def _looks_like_a_mask(file: str) -> bool:
    """Tells whether an image has few colours or, as a mask saved as a JPEG, is nearly all black and white."""
    from PIL import Image

    try:
        with Image.open(file) as image:
            small = image.resize((64, 64), Image.Resampling.NEAREST)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return False
    pixels = np.asarray(small).reshape(64 * 64, -1)
    if len(np.unique(pixels, axis=0)) <= _MOST_MASK_COLOURS:
        return True
    return small.mode in ("L", "RGB") and bool(((pixels > 32) & (pixels < 224)).mean() < 0.02)
