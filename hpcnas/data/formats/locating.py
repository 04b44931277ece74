"""Finds the image file that each row of a table means."""

import os
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from hpcnas.csv_text import name_on_disk
from hpcnas.data.files import Listing, is_image, list_folder
from hpcnas.data.formats import names
from hpcnas.data.labels import clean


def loose_stem(name: str) -> str:
    """Returns what is left of an image's name without its folder, suffix, capitals and leading zeros."""
    name = name.replace("\\", "/").rpartition("/")[2]
    return clean(name.rpartition(".")[0] if is_image(name) else name).lower().lstrip("0")


class Locator:
    """Looks for a name first as a path from the table, then as the end of any image's path under `top`."""

    def __init__(self, top: Path, listing: Listing | None = None) -> None:
        self.top = top
        self._listing = listing
        self._listed = {file for files in listing.images.values() for file in files} if listing else set()

    def candidates(self, folder: Path, files: Sequence[str]) -> list[list[str]]:
        """Returns the images that each name in a table could mean. The table is in `folder`."""
        found = [self._by_path(folder, file) or self._by_ending(file.replace("\\", "/")) for file in files]
        if folder != self.top:
            own = [[image for image in images if image.startswith(f"{folder}{os.sep}")] for images in found]
            found = own if any(own) else found
        # The paths may be those of another computer, or start above the table's folder.
        paths = [] if any(found) else [file.replace("\\", "/").split("/") for file in files]
        for start in range(1, min(map(len, paths), default=0)):
            if any(found := [self._by_ending("/".join(path[start:])) for path in paths]):
                break
        return found

    def narrowed(
        self, found: list[list[str]], splits: list[str | None], labels: list[str]
    ) -> list[list[str]]:
        """Chooses among files of one name by each row's split and label, and prefers an image to its mask."""
        if all(len(images) < 2 for images in found):
            return found
        if any(len(set(map(self.split_of, images))) > 1 for images in found):
            # The splits reuse their ids, so an image that is missing from one must not come from another.
            there = {self.split_of(image) for images in found for image in images}
            found = [
                [i for i in images if not split or self.split_of(i) == (split if split in there else "train")]
                for images, split in zip(found, splits, strict=True)
            ]
        chosen = []
        for images, label in zip(found, labels, strict=True):
            images = [i for i in images if label in self._folders(i)] or images
            chosen.append([i for i in images if not any(map(names.is_masks, self._folders(i)))] or images)
        return chosen

    def split_of(self, file: str) -> str:
        """Returns the split that the folders above a file name, or train if they name none."""
        return next((split for split in map(names.split_word, self._folders(file)) if split), "train")

    def is_in_a_fold(self, file: str) -> bool:
        """Tells whether a folder above a file has a name such as fold_1."""
        return any(map(names.is_fold, self._folders(file)))

    def subject_of(self, file: str) -> str:
        """Returns the outermost folder above a file that has a name such as patient_1, or else no text."""
        return next(filter(names.is_subject, self._folders(file)), "")

    def _folders(self, file: str) -> tuple[str, ...]:
        return tuple(file.removeprefix(f"{self.top}{os.sep}").split("/")[:-1])

    def _by_path(self, folder: Path, name: str) -> list[str]:
        # Most names need no tidying, and making a Path of each would double the time.
        plain = name if name.startswith(os.sep) else f"{folder}{os.sep}{name}"
        tidy = "/./" not in plain and "//" not in plain
        if plain in self._listed or (tidy and os.path.isfile(plain)):  # noqa: PTH113
            return [plain]
        decomposed = unicodedata.normalize("NFD", name)  # a cell's accents are composed, but not macOS's
        for spelling in dict.fromkeys((name.replace("\\", "/"), name_on_disk(name), decomposed)):
            if (path := folder / spelling).is_file():
                return [str(path)]
        return []

    def _by_ending(self, name: str) -> list[str]:
        """Finds images/a.png by the names images/a, a.png and a, or failing that by A.PNG or 0a."""
        ending = "/" + name.removeprefix("./")
        namesakes = self._by_stem.get(loose_stem(name), [])
        exact = [file for file in namesakes if _ends_with(clean(file), ending)]
        if exact or not namesakes:
            return exact
        folder = ending.rpartition("/")[0].lower()
        return [file for file in namesakes if clean(file).lower().rpartition("/")[0].endswith(folder)]

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for files in (self._listing or list_folder(self.top)).images.values():
            for file in files:
                found.setdefault(loose_stem(file), []).append(file)
        return found


def _ends_with(file: str, ending: str) -> bool:
    return file.endswith(ending) or file.rpartition(".")[0].endswith(ending)
