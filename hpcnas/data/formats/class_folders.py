"""Works out which folders are classes and which are splits, folds or shards, or refuses to guess."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

from hpcnas.data.contents import Part, counted, labelled_files
from hpcnas.data.files import Tree
from hpcnas.data.formats import ambiguous, names
from hpcnas.data.formats.ambiguous import NoClassFolders, quoted
from hpcnas.data.formats.folder_tree import Folder
from hpcnas.data.formats.names import UNLABELLED


class ClassFolders(NamedTuple):
    """Holds the images as their folders label them, and notes for the user."""

    parts: list[Part]
    folders: list[Path]
    """The class folders."""
    unlabelled: Tree
    """The images that are in none of them."""
    notes: list[str]

    def labels(self) -> dict[str, str]:
        """Returns the class of each image file."""
        return dict(labelled_files(self.parts))


def read(top: Path, tree: Tree) -> ClassFolders:
    """Labels each image with the class folder that it is in."""
    root = Folder(top, "")
    folders = {path: root.add(path) for path in tree}
    reader = _Reader(top)
    reader.read(root)

    parts, unlabelled, nested, subjects = [], {}, [], []
    for path, folder in folders.items():
        if folder.label is None:
            unlabelled[path] = tree[path]
            continue
        count, below = len(tree[path]), path[path.index(folder.label) + 1 :]
        subject = next(filter(names.is_subject, below), None)
        groups = [subject] * count if subject else None
        parts.append(Part(folder.split or "train", tree[path], [folder.label] * count, groups))
        if subject:
            subjects.append(subject)
        elif not (folder.name == folder.label or names.is_container(folder.name) or folder in reader.splits):
            nested.append("/".join(path))
    ambiguous.refuse_numbered_shards(top, parts)
    unlabelled_names = sorted({name for path in unlabelled for name in path[-1:] if names.split_word(name)})
    notes = [
        *counted("Folders taken for unlabelled images (rename any that is a class)", unlabelled_names),
        *counted("Folders that are read as parts of one data set, not as classes", reader.merged),
        *counted("Folders that count as part of the class above them", nested),
        *names.note_on_subjects(subjects),
    ]
    return ClassFolders(parts, [folder.path for folder in reader.classes], unlabelled, notes)


class _Reader:
    """Descends through wrappers, splits, folds and shards, and labels the folders that it finds there."""

    def __init__(self, top: Path) -> None:
        self.top = top
        self.classes: list[Folder] = []
        self.splits: set[Folder] = set()  # those inside a class
        self.merged: list[str] = []
        self._class_names: set[str] = set()
        self._splits_with_folds: set[str | None] = set()

    def read(self, root: Folder) -> None:
        """Labels the folders under the root, and refuses a tree with fewer than two classes."""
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

    def _visit(self, folder: Folder, split: str | None, in_part: bool = False) -> None:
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
        self, folder: Folder, inside: list[Folder], named: dict[str, str], outer: str | None
    ) -> bool:
        """Reads train/CLASS and the other splits, and tells whether it did. A flat train/ is a class."""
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
                f"split, move {quoted(strays)} away or rename them val or test, or give {training[0].path}. "
                "If it is a class, rename it, or move its images out of its subfolders."
            )
        ambiguous.refuse_rival_splits(folder, {child: named[child.name] for child in deep})
        for child in sorted(inside, key=lambda child: named.get(child.name) != "train"):
            if child.name in named:
                self._visit(child, named[child.name])
        return True

    def _visit_beside_held_out(
        self, folder: Folder, inside: list[Folder], held_out: dict[Folder, str], in_part: bool
    ) -> None:
        """Reads classes that have a test/ beside them, which is a split if it has class folders too."""
        rest = [child for child in inside if child not in held_out]
        training = [child for child in rest if names.plain_split(child.name) == "train"]
        if training and len(rest) > len(training):
            raise NoClassFolders(
                f"{folder.path} has {quoted([*training, *held_out])} beside other folders. If these are "
                "splits with no class folders, move them away. If one is a class, move the other away, or "
                "rename it."
            )
        if len(rest) == 1 and not names.says_nothing(rest[0].name):
            shared = rest[0].inner_names() & set().union(*(child.inner_names() for child in held_out))
            if shared:
                raise NoClassFolders(
                    f"The classes in {folder.path} could be {quoted(inside)} or {quoted(sorted(shared))}. "
                    f"For the first, rename {quoted(held_out)}. For the second, rename '{rest[0].name}' "
                    "to 'train'."
                )
        if not training:
            self._visit_level(folder, rest, None, in_part)
        for child, split in held_out.items():
            if child.inner_names() & self._class_names:
                self._visit(child, split)

    def _visit_level(self, folder: Folder, inside: list[Folder], split: str | None, in_part: bool) -> None:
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
        ambiguous.refuse_classes_a_level_down(folder, inside)
        ambiguous.refuse_container_among_classes(inside)
        self.classes += inside
        self._class_names.update(child.name for child in inside)
        for child in inside:
            child.assign(child.name, split)
        if split is None:
            self._split_inside_classes(folder, inside)

    def _visit_parts(self, folder: Folder, inside: list[Folder], parts: list[str], split: str | None) -> None:
        """Reads folds or shards as one data set, provided that they hold the same class folders."""
        ambiguous.refuse_cross_validation(folder)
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
                f"In {folder.path}, {quoted(parts)} could be classes, or parts of one data set. If they are "
                "classes, rename them, as in class_1. If they are parts, give a CSV of file names and "
                "labels, or put the same class folders in each"
                + (f" and move {quoted(others)} away." if others else ".")
            )
        self.merged += [str(child.path.relative_to(self.top)) for child in inside]
        for child in inside:
            self._visit(child, split, in_part=True)

    def _split_inside_classes(self, folder: Folder, classes: list[Folder]) -> None:
        """Reads splits that lie inside the classes, as in CLASS/train and CLASS/test."""
        holders = {}
        for holder in classes:
            label = holder.name
            while len(holder.children) == 1 and names.is_container(only := next(iter(holder.children))):
                holder = holder.children[only]
            ambiguous.refuse_cross_validation(holder)
            named = names.splits_among(holder.children)
            found = set(named.values())
            strays = [name for name in holder.children if name not in named]
            if "train" in found and strays and (len(found) > 1 or any(map(names.may_be_held_out, strays))):
                raise NoClassFolders(
                    f"Cannot tell the splits in {holder.path}, which has {quoted(strays)} beside "
                    f"{quoted(named)}. Rename them train, val or test, or move them away."
                )
            # On their own, test_1 and test_2 are two experiments.
            if len(named) == len(holder.children) and ("train" in found or not any(map(names.series, named))):
                holders[label] = {holder.children[name]: split for name, split in named.items()}

        inner = Counter(
            n for splits in holders.values() for n in set().union(*map(Folder.inner_names, splits))
        )
        if shared := sorted(name for name, count in inner.items() if count > 1 and not names.is_part(name)):
            raise NoClassFolders(
                f"The classes in {folder.path} could be {quoted(classes)} or, inside their splits, "
                f"{quoted(shared)}. For the first, move the images out of the innermost folders. For the "
                f"second, give one data set, such as {classes[0].path}, or merge them as train/CLASS."
            )
        for label, splits in holders.items():
            for child, split in splits.items():
                child.assign(None if split == UNLABELLED else label, split)
                self.splits.add(child)

    def _drop_test_folders_inside_a_split(self) -> None:
        """Leaves out train/test/ beside train/cat/, unless another split has that class too."""
        counts = Counter(name for name, _ in {(folder.name, folder.split) for folder in self.classes})
        for folder in [
            f for f in self.classes if f.split and f.name.lower() == "test" and counts[f.name] < 2
        ]:
            folder.assign(None, None)
            self.classes.remove(folder)


def _held_out(inside: list[Folder], named: dict[str, str]) -> dict[Folder, str]:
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
