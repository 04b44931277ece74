"""Reads a folder of images, whose labels are the names of its folders or are in tables among them."""

from collections.abc import Iterable
from pathlib import Path

from hpcnas.data.contents import Contents, Part, counted, examples
from hpcnas.data.files import is_run_folder, list_folder
from hpcnas.data.formats import cells, class_folders, columns, found_tables, masks, table
from hpcnas.data.formats.ambiguous import NoClassFolders
from hpcnas.data.formats.cells import Cells
from hpcnas.data.formats.class_folders import ClassFolders
from hpcnas.data.formats.locating import Locator
from hpcnas.errors import InputError


def matches(path: Path) -> bool:
    return path.is_dir()


def files(path: Path) -> list[str]:
    scan = _Scan(path)
    images = [file for found in scan.listing.images.values() for file in found]
    tables = [str(start.path) for start in scan.tables]
    if scan.folders and not scan.has_main_table:
        return images + tables
    # Rows may name files outside the folder, and files that are yet to arrive.
    return list(dict.fromkeys([*images, *tables, *_images_of(scan.contents().parts)]))


def read(path: Path, scratch: Path) -> Contents:
    return _Scan(path).contents()


class _Scan:
    """Finds the images, masks, class folders and tables that a folder holds."""

    def __init__(self, top: Path) -> None:
        self.top = top
        self.listing = list_folder(top)
        self.tree, self.masks = masks.remove(self.listing.images)
        self.folders: ClassFolders | None = None
        try:
            self.folders = class_folders.read(top, self.tree)
        except NoClassFolders as error:
            self._why_no_folders = str(error)
        self.tables = found_tables.find(self.listing, self.folders.folders if self.folders else ())

        main = found_tables.start_of(top / "labels.csv")
        self.has_predictions = main is not None and columns.are_predictions(main)
        self.has_main_table = False
        if main and not self.has_predictions and self._holds_the_labels(main):
            self.has_main_table, self.tables = True, [main]

    def _holds_the_labels(self, main: Cells) -> bool:
        """Tells whether labels.csv overrules the rest, or only lists the classes or labels a flat test/."""
        if not main.is_utf8 or not found_tables.has_labels(main):
            return not main.is_utf8
        if not any(start.path == main.path for start in self.tables):
            return not self.folders and not self.tables
        if not self.folders or not self.folders.unlabelled:
            return True
        locator = Locator(self.top, self.listing)
        found = locator.candidates(self.top, table.values(main, columns.file_column(main)))
        flat = {file for images in self.folders.unlabelled.values() for file in images}
        return not all(file in flat and locator.split_of(file) != "train" for f in found for file in f)

    def contents(self) -> Contents:
        """Takes the labels from labels.csv, else from the class folders, else from the other tables."""
        tables = [cells.read(start.path) for start in self.tables]
        locator = Locator(self.top, self.listing)
        if self.has_main_table:
            rows, notes = table.read_rows(tables[0], locator)
            if not columns.split_columns(tables[0]):
                rows, notes = found_tables.split_by_folder(rows, notes, locator, self.folders)
            found = table.contents(*table.grouped_by_folder(rows, notes, locator))
            why = "labels.csv does not list them"
            if self.folders:
                moved = map(self.listing.relative, found_tables.disagreements(found.parts, self.folders))
                notes = counted("Images whose label in labels.csv overrules their folder", list(moved))
                found = Contents(found.parts, notes=(*found.notes, *notes))
        elif self.folders:
            parts, notes = found_tables.beside_class_folders(tables, self.folders, self.listing)
            found = Contents(parts, notes=(*self.folders.notes, *notes))
            why = "they are in no class folder"
        elif labelled := list(filter(found_tables.has_labels, tables)):
            rows, notes = found_tables.rows_of_all(labelled, self.listing)
            found = table.contents(*table.grouped_by_folder(rows, notes, locator))
            why = "no table labels them"
        else:
            raise self._refusal()
        return Contents(found.parts, notes=(*self._left_out(found.parts, why), *found.notes))

    def _left_out(self, parts: list[Part], why: str) -> list[str]:
        """Returns notes on the files that are not used. `why` is the reason for images with no label."""
        by_folder = self.folders and not self.tables
        used = set() if by_folder else {*_images_of(parts), *(str(start.path) for start in self.tables)}
        images = self.folders.unlabelled if self.folders and by_folder else self.tree
        remarks = {
            f"Images left out because {why}": [file for found in images.values() for file in found],
            "Images left out because they are masks of other images": self.masks,
            "Files left out because they are not of a known image type": self.listing.others,
        }
        notes = ["labels.csv is not used, because it holds a model's predictions."] * self.has_predictions
        for remark, found in remarks.items():
            notes += counted(remark, [self.listing.relative(file) for file in found if file not in used])
        return notes

    def _refusal(self) -> InputError:
        """Returns the error for a folder without labels, with a hint at where they may be."""
        if is_run_folder(self.top):
            return InputError(f"{self.top} is a run's folder. Give its data, or the path of its splits.csv.")
        hint = ""
        if self.has_predictions:
            hint = (
                " Its labels.csv is not used, because it holds a model's predictions. If you have checked "
                "them, delete its column 'confidence'."
            )
        elif self.tables and columns.label_columns(self.tables[0]):
            hint = f" The labels in {self.tables[0].path} are missing. Fill them in."
        elif self.tables:
            start = self.tables[0]
            hint = (
                f" If {start.path} has the labels, name their column 'label': its headings are "
                f"{examples(start.headings, 8)}."
            )
        elif tables := [file for file in self.listing.others if file.lower().endswith(cells.SUFFIXES)]:
            hint = (
                f" No names of these images were found in {examples(map(self.listing.relative, tables))}. "
                "If it has the labels, give its path to see why."
            )
        elif self.listing.others:
            hint = f" It also holds {examples(map(self.listing.relative, self.listing.others))}."
        return InputError(self._why_no_folders + hint)


def _images_of(parts: Iterable[Part]) -> list[str]:
    return [str(file) for part in parts for file in part.images]
