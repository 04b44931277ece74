"""Refuses the layouts of folders that can be read in two ways, and tells the user how to choose."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from hpcnas.data.contents import SPLIT_NAMES, SPLITS, Part, examples
from hpcnas.data.formats import names
from hpcnas.data.formats.folder_tree import Folder
from hpcnas.errors import InputError


class NoClassFolders(InputError):
    """The folders do not tell the classes, though a table among them may."""


def refuse_rival_splits(folder: Folder, splits: dict[Folder, str]) -> None:
    """Refuses train beside train_small, and train_1 and val_1 beside train_2 and val_2."""
    rivals = [[child for child in splits if splits[child] == split] for split in SPLITS]
    rivals = [found for found in rivals if len(found) > 1]
    for found in rivals:
        given = [child.name for child in found]
        shards = len(rivals) == 1 and names.is_numbered(given)
        if not shards and not all(name.lower() in SPLIT_NAMES for name in given):
            raise NoClassFolders(
                f"In {folder.path}, {quoted(found)} could be parts of one split, or folds or versions of "
                "it. If they are parts, merge them. If not, keep one and move the others away."
            )


def refuse_cross_validation(folder: Folder) -> None:
    """Refuses folds with their own splits, since merging them would train on the test images."""
    folds = [folder.children[name] for name in names.parts_among(folder.children) if names.is_fold(name)]
    for fold in folds:
        if len({names.plain_split(inner.name) for inner in fold.descendants()} - {None}) > 1:
            raise NoClassFolders(
                f"{folder.path} holds the folds {quoted(folds)}, each with splits of its own. Give one "
                f"fold, such as {fold.path}, or a folder that has each image once, and cross-validate "
                "with --folds. If they are classes, rename them."
            )


def refuse_classes_a_level_down(folder: Folder, inside: list[Folder]) -> None:
    """Refuses folders whose subfolders are at least as likely to be the classes as they are."""
    outer = {child.name for child in inside}
    inner = {child: child.inner_names() for child in inside if child.children}
    for child, found in inner.items():
        if len(found & outer) > 1 or (len(found) > 1 and names.is_container(child.name)):
            others = [other for other in inside if other is not child]
            raise NoClassFolders(
                f"{child.path} could be one class beside {quoted(others)}, or hold the classes "
                f"{quoted(sorted(found))}. For the second, give its path. If it is a class, move its images "
                "out of its subfolders; if it is a spare copy, move it away."
            )

    counts = Counter(name for found in inner.values() for name in found)
    shared = sorted(name for name, count in counts.items() if count > 1)
    if len(shared) < 2 or 2 * len(inner) <= len(inside) or any(map(names.is_part, shared)):
        return
    if any(map(names.says_class, outer)) or 2 * sum(counts[name] for name in shared) < counts.total():
        return
    versions = any(map(names.is_version, outer))
    if names.is_numbered(shared):  # cat/day_1 and dog/day_1, but also patient_1/0 and patient_2/0
        doubtful = shared[0].isdigit() and (names.is_numbered(outer) or versions or shared == ["0", "1"])
    else:  # only their names tell cat/indoor and dog/indoor from leeds/cat and york/cat
        doubtful = names.is_numbered(outer) or all(map(names.is_circumstance, outer)) or versions
        doubtful = doubtful or not all(names.is_circumstance(n) or names.split_word(n) for n in shared)
    if doubtful:
        raise NoClassFolders(
            f"The classes in {folder.path} could be {quoted(inside)} or the folders inside them, "
            f"{quoted(shared)}. For the first, rename an outer folder, as in class_{inside[0].name}. "
            f"For the second, rename the outer folders part_1, part_2..., or give one, such as "
            f"{inside[0].path}. A CSV of file names and labels works for both."
        )


def refuse_container_among_classes(inside: list[Folder]) -> None:
    """Refuses images/ or all_images/ beside cat/ and dog/."""
    containers = [child for child in inside if names.is_container(child.name)]
    others = [child for child in inside if child not in containers and not names.is_masks(child.name)]
    if containers and others:
        raise NoClassFolders(
            f"{containers[0].path} could be a class beside {quoted(others)}, or hold images without labels. "
            f"If it is a class, rename it, as in class_{containers[0].name}. If not, move it away or rename "
            "it 'unlabelled'."
        )


def refuse_numbered_shards(top: Path, parts: list[Part]) -> None:
    """Refuses 000/ and 001/, which are usually classes, if they were filled in turn to a round number."""
    if len(parts) < 3:
        return
    labels = [Path(str(part.images[0])).parent.name for part in parts]
    *full, last = [len(part.images) for part in parts]
    padded = all(label.isdigit() for label in labels) and labels[0].startswith("00")
    if padded and len(set(full)) == 1 and full[0] % 100 == 0 and last < full[0]:
        raise NoClassFolders(
            f"In {top}, {quoted(labels)} could be classes, or parts of {full[0]:,} images each. If they are "
            "classes, rename them, as in class_1. If they are parts, give a CSV of file names and labels."
        )


def quoted(items: Iterable[Folder | str]) -> str:
    """Lists the first few folders' names in quotes, for a message."""
    return examples(f"'{item if isinstance(item, str) else item.name}'" for item in items)
