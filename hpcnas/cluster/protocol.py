"""The messages between rank 0 and its workers, and the pool through which rank 0 sees them."""

from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from hpcnas.cluster.devices import Device
from hpcnas.data import DataOptions
from hpcnas.training.job import Job, Outcome, Purpose

HEARTBEAT_S = 10.0


class Key(NamedTuple):
    """Names a trial within its run."""

    purpose: Purpose
    number: int


@dataclass(frozen=True)
class Setup:
    """Tells a worker how to start its trainer. It is sent once, before any order."""

    data_folder: Path
    data_options: DataOptions
    device: Device = "auto"
    slots: int | None = None  # jobs at once; None lets the device decide
    hang_s: float = 600.0  # a job that makes no progress for this long has hung
    trainer: str | None = None  # module:function that stands in for real training
    blocks: tuple[str, ...] = ()  # the modules of the user's own blocks
    search_path: tuple[str, ...] = ()  # rank 0's import path, on which it found those modules
    locks_to_check: tuple[Path, ...] = ()  # with any, the worker first reports that it has Checked its node


@dataclass(frozen=True)
class Order:
    key: Key
    job: Job


@dataclass(frozen=True)
class Lend:
    """Tells a worker to end its trainer and so free its device for others, until its own next order."""


@dataclass(frozen=True)
class Checked:
    """What a worker found wrong with its node. A run cannot work with a fault, but can with a warning."""

    host: str
    faults: tuple[str, ...]
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Ready:
    device: str  # workers that share a GPU, or the same cores, give the same name
    model: str
    slots: int
    _: KW_ONLY
    cores: tuple[int, ...] = ()
    gpus_on_node: tuple[str, ...] = ()
    lends_within: str = ""  # workers that give the same name can borrow each other's devices
    gpu: str = ""  # its entry of CUDA_VISIBLE_DEVICES


@dataclass(frozen=True)
class Finished:
    key: Key
    outcome: Outcome
    waited_s: float = 0.0  # how long the slot stood empty before this order came


@dataclass(frozen=True)
class Alive:
    progress: dict[Key, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Retired:
    """The worker's device does not work. Its orders were not carried out, and are not to blame."""

    reason: str


@dataclass(frozen=True)
class Signalled:
    """Tells rank 0 that the worker's rank got a stop signal, so the whole job should stop."""


Report = Checked | Ready | Finished | Alive | Retired | Signalled


class Pool(Protocol):
    description: str  # says what its workers are, for messages

    def start(self, setup: Setup) -> list[int]:
        """Starts the workers, and returns their ranks. Each then reports that it is Ready or Retired."""

    def send(self, rank: int, order: Order | Lend) -> None:
        """Sends an order to a worker without blocking."""

    def receive(self, timeout_s: float) -> list[tuple[int, Report]]:
        """Returns the reports that have arrived, with their ranks. It waits for one until the time is up."""

    def now(self) -> float:
        """Returns the seconds since this job was launched."""

    def close(self) -> None:
        """Ends every worker, whatever it is doing."""
