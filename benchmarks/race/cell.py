"""One run of one tool, as the runner hands it to a peer's process, and the peer's answer."""

import json
import re
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpcnas.data import Dataset, open_dataset

Result = dict[str, Any]

RESULT_FILE = "result.json"
_EXIT_S = 1.5  # an interpreter that holds PyTorch or JAX takes a while to end


@dataclass(frozen=True)
class Cell:
    tool: str
    source: str  # the data's name or path, as hpcnas takes it
    decoded: str  # its folder in the cache
    flip: bool
    budget_s: float
    seed: int
    max_params: int | None
    folder: str
    launched: float  # by time.time()
    gpu: bool = False
    flags: Sequence[str] = ()  # further ones for hpcnas
    width: int = 32  # of the no-search peer's first stage
    shift: int = 0  # of the no-search peer's training images, in pixels

    def dataset(self) -> Dataset:
        return open_dataset(self.decoded)

    def time_at(self, share: float) -> float:
        return self.launched + share * self.budget_s

    @property
    def deadline(self) -> float:
        return self.time_at(1) - _EXIT_S


def fresh_folder(runs: Path, key: Result) -> Path:
    """Makes an empty folder for a cell, since hpcnas and Optuna would both continue an interrupted run."""
    name = " ".join(str(each) for each in key.values() if each is not None)
    folder = runs / re.sub(r"[^\w.]+", "-", name.lower()).strip("-")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def answer(run: Callable[[Cell], Result]) -> None:
    """A peer's main function."""
    cell = Cell(**json.loads(sys.argv[1]))
    Path(cell.folder, RESULT_FILE).write_text(json.dumps(run(cell)))
