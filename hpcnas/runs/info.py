"""`run.json`, which says what a run is: its command, settings, data and versions."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from hpcnas.errors import InputError
from hpcnas.runs.formats import read_versioned, versioned
from hpcnas.training.metric_names import Metric, default_metric

Command = Literal["search", "train"]


@dataclass(frozen=True)
class DataInfo:
    name: str
    fingerprint: str
    shape: tuple[int, int, int]
    class_names: tuple[str, ...]
    imbalanced: bool
    train: int
    val: int
    test: int
    notes: tuple[str, ...] = ()
    format: int = 1  # of the release that began the run, whose decoding and splits it keeps
    high_resolution: bool = False  # whether large images kept more pixels than usual


@dataclass(frozen=True)
class Hardware:
    workers: int
    devices: dict[str, int]  # how many there are of each model
    host: str


@dataclass(frozen=True)
class Provenance:
    """Says where a backbone's weights came from."""

    name: str
    revision: str  # the commit, if it came from the Hub
    licence: str  # as its model card names it, if at all
    checksums: dict[str, str]  # the SHA-256 of each file that was read


@dataclass(frozen=True)
class RunInfo:
    command: Command
    settings: dict[str, Any]  # as the flags name them; an earlier release's lack the later ones
    data: DataInfo
    versions: dict[str, str] = field(default_factory=dict)
    hardware: Hardware | None = None
    id: str = ""  # in the names of its weights, so that a job of a removed run cannot overwrite them
    start_weights: str = ""  # the checksum of the weights that it fine-tunes, if any
    pretrained: tuple[Provenance, ...] = ()

    @property
    def metric(self) -> Metric:
        return self.settings.get("metric") or default_metric(self.data.imbalanced)

    def to_bytes(self) -> bytes:
        """Returns the content of run.json."""
        return versioned(asdict(self))


def read_info(folder: Path) -> RunInfo | None:
    """Reads a folder's run.json, if it has one."""
    if not (folder / "run.json").is_file():
        return None
    try:
        return TypeAdapter(RunInfo).validate_python(read_versioned(folder / "run.json"))
    except ValidationError:
        raise InputError(f"{folder / 'run.json'} is damaged, or was not written by hpcnas") from None
