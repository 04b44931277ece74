"""Holds the folders of a data set as a tree, on which their labels and splits are marked."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from hpcnas.data.formats import names


@dataclass(eq=False)
class Folder:
    """Stands for a folder that has images somewhere under it."""

    path: Path
    name: str
    children: dict[str, Folder] = field(default_factory=dict)
    split: str | None = None
    label: str | None = None

    def add(self, path: tuple[str, ...]) -> Folder:
        """Returns the folder at a path below this one, which is added to the tree if it is new."""
        folder = self
        for name in path:
            if name not in folder.children:
                folder.children[name] = Folder(folder.path / name, name)
            folder = folder.children[name]
        return folder

    def assign(self, label: str | None, split: str | None) -> None:
        """Gives this folder, and every folder under it, a label and a split."""
        for folder in (self, *self.descendants()):
            folder.label, folder.split = label, split

    def descendants(self) -> Iterator[Folder]:
        """Yields every folder under this one."""
        for child in self.children.values():
            yield child
            yield from child.descendants()

    def inner_names(self) -> set[str]:
        """Returns the names below this folder that could be classes."""
        found = {folder.name for folder in self.descendants()} - {self.name}
        return {name for name in found if not names.is_container(name) and not names.plain_split(name)}
