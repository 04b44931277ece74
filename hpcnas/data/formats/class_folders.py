"""Works out which folders are classes and which are splits, folds or shards, or refuses to guess."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from hpcnas.data.contents import SPLIT_NAMES, SPLITS, Part, counted, examples, labelled_files
from hpcnas.data.files import Tree
from hpcnas.data.formats import names
from hpcnas.data.formats.names import UNLABELLED
from hpcnas.errors import InputError


class NoClassFolders(InputError):
    """The folders do not tell the classes, though a table among them may."""


class ClassFolders(NamedTuple):
    parts: list[Part]
    folders: list[Path]
    """The class folders."""
    unlabelled: Tree
    """The images that are in none of them."""
    notes: list[str]

    def labels(self) -> dict[str, str]:
        """Returns the class of each image file."""
        return dict(labelled_files(self.parts))


@dataclass(eq=False)
class _Folder:
    """A folder that has images somewhere under it."""

    path: Path
    name: str
    children: dict[str, _Folder] = field(default_factory=dict)
    split: str | None = None
    label: str | None = None

    def descendants(self) -> Iterator[_Folder]:
        for child in self.children.values():
            yield child
            yield from child.descendants()

    def inner_names(self) -> set[str]:
        """Returns the names below this folder that could be classes."""
        found = {folder.name for folder in self.descendants()} - {self.name}
        return {name for name in found if not names.is_container(name) and not names.plain_split(name)}


def read(top: Path, tree: Tree) -> ClassFolders:
    """Labels each image with the class folder that it is in."""
    root = _Folder(top, "")
    folders = {}
    for path in tree:
        folder = root
        for name in path:
            if name not in folder.children:
                folder.children[name] = _Folder(folder.path / name, name)
            folder = folder.children[name]
        folders[path] = folder
    reader = _Reader(top)
    reader.read(root)

    parts, unlabelled, nested = [], {}, []
    for path, folder in folders.items():
        if folder.label is None:
            unlabelled[path] = tree[path]
            continue
        parts.append(Part(folder.split or "train", tree[path], [folder.label] * len(tree[path])))
        if not (folder.name == folder.label or names.is_container(folder.name) or folder in reader.splits):
            nested.append("/".join(path))
    _refuse_numbered_shards(top, parts)
    unlabelled_names = sorted({name for path in unlabelled for name in path[-1:] if names.split_word(name)})
    notes = [
        *counted("Folders taken for unlabelled images (rename any that is a class)", unlabelled_names),
        *counted("Folders that are read as parts of one data set, not as classes", reader.merged),
        *counted("Folders that count as part of the class above them", nested),
    ]
    return ClassFolders(parts, [folder.path for folder in reader.classes], unlabelled, notes)


class _Reader:
    """Descends through wrappers, splits, folds and shards, and labels the folders that it finds there."""

    def __init__(self, top: Path) -> None:
        self.top = top
        self.classes: list[_Folder] = []
        self.splits: set[_Folder] = set()  # those inside a class
        self.merged: list[str] = []
        self._class_names: set[str] = set()
        self._splits_with_folds: set[str | None] = set()

    def read(self, root: _Folder) -> None:
        self._visit(root, None)
        self._drop_test_folders_inside_a_split()
        found = {folder.name for folder in self.classes}
        if len(found) == 1:
            raise NoClassFolders(
                f"{self.top} has only one class folder, '{found.pop()}', and a classifier needs two or more. "
                "Put each class's images in a folder of its own, and name no class test or unlabelled."
            )
        if all(names.is_container(name) or names.is_masks(name) for name in found):
            raise NoClassFolders(
                f"{self.top} has no class folders with training images in them. Put each class's images in "
                "a folder of its own, or give the path of a CSV of labels or of an NPZ file."
            )

    def _visit(self, folder: _Folder, split: str | None, in_part: bool = False) -> None:
        """Reads a folder that lies above the classes."""
        named = names.splits_among(folder.children)
        for name, child in folder.children.items():
            if names.may_be_held_out(name) and not child.inner_names() and len(folder.children) > 2:
                named[name] = UNLABELLED
            opposite = folder.children.get(name.removeprefix("un").removeprefix("Un"), child)
            if opposite is not child and not opposite.children and "label" not in name.lower():
                named.pop(name, None)  # unsorted is a class beside sorted
        inside = [c for c in folder.children.values() if named.get(c.name) != UNLABELLED]
        if len(inside) > 1 and split in (None, "train"):
            if self._visit_splits(folder, inside, named, split):
                return
            if split is None and (held_out := _held_out(inside, named)):
                self._visit_beside_held_out(folder, inside, held_out, in_part)
                return
        self._visit_level(folder, inside, split, in_part)

    def _visit_splits(
        self, folder: _Folder, inside: list[_Folder], named: dict[str, str], outer: str | None
    ) -> bool:
        """Reads train/CLASS and its fellows, if they are here. A train/ of images alone is the vehicle."""
        mentioned = {child.name: names.split_word(child.name) or "" for child in inside}
        if all(mentioned.values()) and len(set(mentioned.values())) > 1:
            named = mentioned
        deep = [child for child in inside if child.name in named and child.inner_names()]
        training = [child for child in deep if named[child.name] == "train"]
        strays = [child for child in inside if child.name not in named]
        if not training or (strays and outer):
            return False
        classes = set().union(*(child.inner_names() for child in training))
        if strays and (len(deep) < 2 or any(classes & stray.inner_names() for stray in strays)):
            raise NoClassFolders(
                f"Cannot tell the splits from the classes in {folder.path}. If '{training[0].name}' is a "
                f"split, move {_quoted(strays)} away or rename them val or test, or give {training[0].path}. "
                "If it is a class, rename it, or move its images out of its subfolders."
            )
        _refuse_rival_splits(folder, {child: named[child.name] for child in deep})
        for child in sorted(inside, key=lambda child: named.get(child.name) != "train"):
            if child.name in named:
                self._visit(child, named[child.name])
        return True

    def _visit_beside_held_out(
        self, folder: _Folder, inside: list[_Folder], held_out: dict[_Folder, str], in_part: bool
    ) -> None:
        """Reads classes that have a test/ beside them, which is a split if it has class folders too."""
        rest = [child for child in inside if child not in held_out]
        training = [child for child in rest if names.plain_split(child.name) == "train"]
        if training and len(rest) > len(training):
            raise NoClassFolders(
                f"{folder.path} has {_quoted([*training, *held_out])} beside other folders. If these are "
                "splits with no class folders, move them away. If one is a class, move the other away, or "
                "rename it."
            )
        if len(rest) == 1 and not names.says_nothing(rest[0].name):
            shared = rest[0].inner_names() & set().union(*(child.inner_names() for child in held_out))
            if shared:
                raise NoClassFolders(
                    f"The classes in {folder.path} could be {_quoted(inside)} or {_quoted(sorted(shared))}. "
                    f"For the first, rename {_quoted(held_out)}. For the second, rename '{rest[0].name}' "
                    "to 'train'."
                )
        if not training:
            self._visit_level(folder, rest, None, in_part)
        for child, split in held_out.items():
            if child.inner_names() & self._class_names:
                self._visit(child, split)

    def _visit_level(self, folder: _Folder, inside: list[_Folder], split: str | None, in_part: bool) -> None:
        """Reads folders that are not splits, and so are a wrapper, or folds or shards, or the classes."""
        if len(inside) == 1 and (only := inside[0]).name not in self._class_names:
            wraps = names.says_nothing(only.name) or only.name == folder.name
            if only.children and (wraps or (not in_part and (only.inner_names() or not split))):
                self._visit(only, split, in_part)
                return
            # Loaders that insist on class folders have taught people to write test/unknown/.
            if wraps or (split in ("val", "test") and only.name.lower() in ("unknown", "all", "none")):
                return
        parts = names.parts_among([child.name for child in inside])
        # Beside bolt/ and nut/, part_1/ and part_2/ are classes too.
        if parts and (2 * len(parts) > len(inside) or any(folder.children[name].children for name in parts)):
            self._visit_parts(folder, inside, parts, split)
            return
        _refuse_classes_a_level_down(folder, inside)
        _refuse_container_among_classes(inside)
        self.classes += inside
        self._class_names.update(child.name for child in inside)
        for child in inside:
            _label(child, child.name, split)
        if split is None:
            self._split_inside_classes(folder, inside)

    def _visit_parts(
        self, folder: _Folder, inside: list[_Folder], parts: list[str], split: str | None
    ) -> None:
        _refuse_cross_validation(folder)
        if names.is_fold(parts[0]):
            self._splits_with_folds.add(split)
            if {"train", "val"} <= self._splits_with_folds or {"train", "test"} <= self._splits_with_folds:
                raise NoClassFolders(
                    f"{folder.path.parent} has folds inside its splits, so one fold's training images may be "
                    "another's test images. Keep one fold in each split. If they are classes, rename them."
                )
        inner = Counter(name for child in inside for name in child.inner_names())
        if len(parts) < len(inside) or max(inner.values(), default=0) < 2:
            others = [child for child in inside if child.name not in parts]
            raise NoClassFolders(
                f"In {folder.path}, {_quoted(parts)} could be classes, or parts of one data set. If they are "
                "classes, rename them, as in class_1. If they are parts, give a CSV of file names and "
                "labels, or put the same class folders in each"
                + (f" and move {_quoted(others)} away." if others else ".")
            )
        self.merged += [str(child.path.relative_to(self.top)) for child in inside]
        for child in inside:
            self._visit(child, split, in_part=True)

    def _split_inside_classes(self, folder: _Folder, classes: list[_Folder]) -> None:
        """Reads CLASS/train and CLASS/test."""
        holders = {}
        for holder in classes:
            label = holder.name
            while len(holder.children) == 1 and names.is_container(only := next(iter(holder.children))):
                holder = holder.children[only]
            _refuse_cross_validation(holder)
            named = names.splits_among(holder.children)
            found = set(named.values())
            if "train" in found and len(found) > 1 and len(named) < len(holder.children):
                strays = [name for name in holder.children if name not in named]
                raise NoClassFolders(
                    f"Cannot tell the splits in {holder.path}, which has {_quoted(strays)} beside "
                    f"{_quoted(named)}. Rename them train, val or test, or move them away."
                )
            # On their own, test_1 and test_2 are two experiments.
            if len(named) == len(holder.children) and ("train" in found or not any(map(names.series, named))):
                holders[label] = {holder.children[name]: split for name, split in named.items()}

        inner = Counter(
            n for splits in holders.values() for n in set().union(*map(_Folder.inner_names, splits))
        )
        if shared := sorted(name for name, count in inner.items() if count > 1 and not names.is_part(name)):
            raise NoClassFolders(
                f"The classes in {folder.path} could be {_quoted(classes)} or, inside their splits, "
                f"{_quoted(shared)}. For the first, move the images out of the innermost folders. For the "
                f"second, give one data set, such as {classes[0].path}, or merge them as train/CLASS."
            )
        for label, splits in holders.items():
            for child, split in splits.items():
                _label(child, None if split == UNLABELLED else label, split)
                self.splits.add(child)

    def _drop_test_folders_inside_a_split(self) -> None:
        """Leaves out train/test/ beside train/cat/, unless another split has that class too."""
        counts = Counter(name for name, _ in {(folder.name, folder.split) for folder in self.classes})
        for folder in [
            f for f in self.classes if f.split and f.name.lower() == "test" and counts[f.name] < 2
        ]:
            _label(folder, None, None)
            self.classes.remove(folder)


def _held_out(inside: list[_Folder], named: dict[str, str]) -> dict[_Folder, str]:
    """Picks the validation and test folders, but not classes such as valid and invalid, or Val and Gly."""
    found = {child: named[child.name] for child in inside if named.get(child.name) in ("val", "test")}
    if len(found) == len(inside) and names.is_numbered(named) and not any(child.children for child in inside):
        return {}  # test_1, test_2 and nothing else
    if not any(named.get(child.name) == "train" for child in inside):
        for child in [
            child for child in found if child.name in ("Val", "VAL", "valid", "Valid", "dev", "Dev")
        ]:
            if not child.inner_names() & {sibling.name for sibling in inside}:
                del found[child]
    return found


def _label(folder: _Folder, label: str | None, split: str | None) -> None:
    for inner in (folder, *folder.descendants()):
        inner.label, inner.split = label, split


def _refuse_rival_splits(folder: _Folder, splits: dict[_Folder, str]) -> None:
    """Refuses train beside train_small, and train_1 and val_1 beside train_2 and val_2."""
    rivals = [[child for child in splits if splits[child] == split] for split in SPLITS]
    rivals = [found for found in rivals if len(found) > 1]
    for found in rivals:
        given = [child.name for child in found]
        shards = len(rivals) == 1 and names.is_numbered(given)
        if not shards and not all(name.lower() in SPLIT_NAMES for name in given):
            raise NoClassFolders(
                f"In {folder.path}, {_quoted(found)} could be parts of one split, or folds or versions of "
                "it. If they are parts, merge them. If not, keep one and move the others away."
            )


def _refuse_cross_validation(folder: _Folder) -> None:
    """Refuses folds with their own splits, since merging them would train on the test images."""
    folds = [folder.children[name] for name in names.parts_among(folder.children) if names.is_fold(name)]
    for fold in folds:
        if len({names.plain_split(inner.name) for inner in fold.descendants()} - {None}) > 1:
            raise NoClassFolders(
                f"{folder.path} holds the folds {_quoted(folds)}, each with splits of its own. Give one "
                f"fold, such as {fold.path}, or a folder that has each image once, and cross-validate "
                "with --folds. If they are classes, rename them."
            )


def _refuse_classes_a_level_down(folder: _Folder, inside: list[_Folder]) -> None:
    """Refuses folders whose subfolders are at least as likely to be the classes as they are."""
    outer = {child.name for child in inside}
    inner = {child: child.inner_names() for child in inside if child.children}
    for child, found in inner.items():
        if len(found & outer) > 1 or (len(found) > 1 and names.is_container(child.name)):
            others = [other for other in inside if other is not child]
            raise NoClassFolders(
                f"{child.path} could be one class beside {_quoted(others)}, or hold the classes "
                f"{_quoted(sorted(found))}. For the second, give its path. If it is a class, move its images "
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
            f"The classes in {folder.path} could be {_quoted(inside)} or the folders inside them, "
            f"{_quoted(shared)}. For the first, rename an outer folder, as in class_{inside[0].name}. "
            f"For the second, rename the outer folders part_1, part_2..., or give one, such as "
            f"{inside[0].path}. A CSV of file names and labels works for both."
        )


def _refuse_container_among_classes(inside: list[_Folder]) -> None:
    """Refuses images/ or all_images/ beside cat/ and dog/."""
    containers = [child for child in inside if names.is_container(child.name)]
    others = [child for child in inside if child not in containers and not names.is_masks(child.name)]
    if containers and others:
        raise NoClassFolders(
            f"{containers[0].path} could be a class beside {_quoted(others)}, or hold images without labels. "
            f"If it is a class, rename it, as in class_{containers[0].name}. If not, move it away or rename "
            "it 'unlabelled'."
        )


def _refuse_numbered_shards(top: Path, parts: list[Part]) -> None:
    """Refuses 000/ and 001/, which are usually classes, if they were filled in turn to a round number."""
    labels = [Path(str(part.images[0])).parent.name for part in parts]
    *full, last = [len(part.images) for part in parts]
    padded = all(label.isdigit() for label in labels) and labels[0].startswith("00")
    if padded and len(full) > 1 and len(set(full)) == 1 and full[0] % 100 == 0 and last < full[0]:
        raise NoClassFolders(
            f"In {top}, {_quoted(labels)} could be classes, or parts of {full[0]:,} images each. If they are "
            "classes, rename them, as in class_1. If they are parts, give a CSV of file names and labels."
        )


def _quoted(items: Iterable[_Folder | str]) -> str:
    return examples(f"'{item if isinstance(item, str) else item.name}'" for item in items)
