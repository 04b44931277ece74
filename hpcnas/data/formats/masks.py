"""Finds segmentation masks, which are image files that describe another image and are no examples."""

import os
import re
from collections import Counter
from collections.abc import Iterator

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
        elif found := _masks_among(files):
            masks += [file for file in files if file in found]
            kept[folder] = [file for file in files if file not in found]
        else:
            kept[folder] = files
    return kept, masks


def stem(file: str) -> str:
    """Returns a file's name in lower case, without its folder and suffix."""
    return file.rpartition(os.sep)[2].rpartition(".")[0].lower()


def _masks_among(files: list[str]) -> set[str]:
    """Finds x_mask.png or mask_x.png beside x.png, and a PNG of a few colours beside its JPEG."""
    start = files[0].rindex(os.sep) + 1
    listed = "/".join([file[start:] for file in files]).lower()  # one search is quicker than one a file
    masks = set()
    if any(hint in listed for hint in _HINTS):
        stems = {file: stem(file) for file in files}
        subjects = {file: _without_mask_word(name) for file, name in stems.items()}
        images = {name for file, name in stems.items() if subjects[file] == name}
        images |= {_IMAGE_AFFIX.sub("", name) for name in images}
        masks = {file for file, subject in subjects.items() if subject != stems[file] and subject in images}
    if ".png" in listed and (".jp" in listed or ".tif" in listed):
        photos = {stem(file): file for file in files if not file.lower().endswith(".png")}
        twins = [file for file in files if file.lower().endswith(".png") and stem(file) in photos]
        if _look_like_masks(twins) and not _look_like_masks([photos[stem(file)] for file in twins]):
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
        for child, files in inside.items():
            if beside and names.mentions_masks(child) and _describes(child, files, beside):
                yield (*parent, child)


def _describes(name: str, files: list[str], beside: dict[str, list[tuple[str, str]]]) -> bool:
    """Tells masks from a class such as with_mask, whose files may be numbered like those of no_mask."""
    namesakes = [beside[subject] for subject in map(_subject, files) if subject in beside]
    if 2 * len(namesakes) < len(files):
        return False
    folders = Counter(folder for found in namesakes for folder, _ in found)
    if all(not folder or names.is_container(folder) or names.plain_split(folder) for folder in folders):
        if names.is_masks(name) or names.split_word(name):
            return True
    elif names.is_masks(name) and len(folders) > 1 and folders.total() == len(namesakes):
        return True  # it has one file for each image of several classes
    return _look_like_masks(files) and not _look_like_masks([found[0][1] for found in namesakes])


def _without_mask_word(name: str) -> str:
    shorter = _AFFIX.sub("", name, count=1)
    return shorter if shorter != name else _INFIX.sub("", name, count=1)


def _subject(file: str) -> str:
    """Returns what the names of an image and of its mask have in common."""
    return _IMAGE_AFFIX.sub("", _without_mask_word(stem(file)))


def _look_like_masks(files: list[str]) -> bool:
    sample = files[:: max(1, len(files) // _SAMPLE)]
    return bool(sample) and all(map(_looks_like_a_mask, sample))


def _looks_like_a_mask(file: str) -> bool:
    """A mask has few colours or, if it was saved as a JPEG, is nearly all black and white."""
    from PIL import Image

    try:
        with Image.open(file) as image:
            if image.mode in ("I", "I;16", "F"):  # converting would clip these
                return image.convert("I").getcolors(_MOST_MASK_COLOURS) is not None and image.mode != "F"
            if image.convert("RGB").getcolors(_MOST_MASK_COLOURS):
                return True
            counts = image.convert("L").histogram()
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return False
    return sum(counts[32:224]) < 0.02 * sum(counts)
