"""The events of a run's journal. Their fields are the journal's format, so a new one needs a default."""

from dataclasses import dataclass, field
from typing import Literal

from hpcnas.planning.plan import Plan
from hpcnas.runs.findings import Findings
from hpcnas.training.job import Outcome, Purpose

Role = Literal["finalist", "baseline", "ablation", "candidate", "trained", "start"]
"""Why a network stands in the final round.

finalist   it was among the search's best
baseline   it is the plain network that the winner is compared with
ablation   it is the best finalist without the augmentation that might change labels
candidate  it keeps its weights from the search, because the full trainings ended worse
trained    the train command named it
start      it keeps the weights that fine-tuning began with, because that made them clearly worse
"""


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One training of the final round."""

    trial: int
    role: Role
    architecture: str
    seed: int
    search_trial: int | None = None
    needed: bool = False  # whether it takes a turn even if no device is spare
    pretrained: str = ""  # the backbone that it starts from, if any


@dataclass(frozen=True, kw_only=True)
class Order:
    """What a trial trains, where it runs and where it came from."""

    purpose: Purpose
    trial: int  # unique among the trials of its purpose; a test has the number of the training that it scores
    attempt: int = 1
    architecture: str
    seed: int = 0
    folds: int = 1
    params: int
    flops: int
    rank: int
    device: str = ""
    lenders: tuple[int, ...] = ()  # the ranks that lend it their devices
    started_s: float
    pretrained: str = ""  # the backbone that it starts from, if any
    # Of a candidate:
    rung: int = 0
    continues: int | None = None  # the trial whose training it continues
    parent: int | None = None  # the first trial of the network that it was bred from
    is_starting: bool = False  # whether it is one of the space's starting networks
    search_trial: int | None = None  # the candidate that a full training or a probe came from
    # Of a full training:
    role: Role | None = None
    steps_before: int = 0  # that it has had in the search
    turn_s: float | None = None  # its share of the time, if trainings take turns


@dataclass(frozen=True, kw_only=True)
class Dispatch(Order):
    """A trial was sent to a worker."""

    event: Literal["dispatch"] = "dispatch"
    at_s: float


@dataclass(frozen=True, kw_only=True)
class Result(Outcome):
    """A worker answered."""

    event: Literal["result"] = "result"
    at_s: float
    purpose: Purpose
    trial: int
    finished_s: float
    waited_s: float = 0.0  # how long the worker had waited for this trial


@dataclass(frozen=True, kw_only=True)
class Trial(Order, Result):
    """A finished trial, with everything that its dispatch and its result say."""

    @classmethod
    def of(cls, dispatch: Dispatch, result: Result) -> Trial:
        """Joins the two events. Copying their fields is three times as fast as calling the constructor."""
        trial = object.__new__(cls)
        vars(trial).update(vars(dispatch), **vars(result))
        return trial

    @property
    def score(self) -> float:
        """Its fitness, or 0 if it has none."""
        return self.fitness or 0.0

    @property
    def is_fitted_head(self) -> bool:
        """Whether this full training fitted a head to frozen features. Its `steps` then count images."""
        return bool(self.pretrained) and not self.curve

    @property
    def usual_step_s(self) -> float:
        """The time of one of its steps. A trainer of the user's own may not time them."""
        return self.step_s or self.train_s / max(self.steps, 1)


@dataclass(frozen=True, kw_only=True)
class JobStarted:
    """A job's workers are ready."""

    event: Literal["job"] = "job"
    at_s: float
    started: str
    workers: int
    devices: dict[str, int]
    host: str
    versions: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class WarmStart:
    """An earlier run's results were read."""

    event: Literal["warm_start"] = "warm_start"
    at_s: float
    source: str
    evaluations: list[tuple[str, float | None]]


@dataclass(frozen=True, kw_only=True)
class Budget:
    """The run got its first budget or a new one. A search also has a plan."""

    event: Literal["budget"] = "budget"
    at_s: float
    time: float | None = None
    trials: int | None = None
    seeds: int | None = None
    plan: Plan | None = None


@dataclass(frozen=True, kw_only=True)
class Searched:
    """The search has ended."""

    event: Literal["searched"] = "searched"
    at_s: float
    rank_zero_load: float  # as a share of a core


@dataclass(frozen=True, kw_only=True)
class Raced:
    """Backbones and new networks have been compared, and the backbones' share of the rest is planned."""

    event: Literal["raced"] = "raced"
    at_s: float
    pretrained_score: float  # the best that either kind had by then
    scratch_score: float
    pretrained_leads: bool
    # Each is the name of a backbone, and a network's text.
    frozen: list[tuple[str, str]] = field(default_factory=list)  # whose features are computed
    tuned: list[tuple[str, str]] = field(default_factory=list)  # that may be fine-tuned, the likeliest first
    frozen_until_s: float | None = None
    too_short: bool = False  # whether backbones led, but none of them could be trained in the time left


@dataclass(frozen=True, kw_only=True)
class Finalists:
    """Trainings were added to the final round."""

    event: Literal["finalists"] = "finalists"
    at_s: float
    entries: list[Entry]


@dataclass(frozen=True, kw_only=True)
class WorkerRetired:
    """A worker gets no more trials."""

    event: Literal["retired"] = "retired"
    at_s: float
    rank: int
    reason: str


@dataclass(frozen=True, kw_only=True)
class Clock:
    """Time has passed, which the next job must know if this one is killed."""

    event: Literal["clock"] = "clock"
    at_s: float


@dataclass(frozen=True, kw_only=True)
class Done:
    """The budget is spent, and `best/` holds the full training with this number."""

    event: Literal["done"] = "done"
    at_s: float
    winner: int
    training: Trial | None = None  # a copy, so that no one damaged line makes the saved model unknown
    findings: Findings | None = None


Event = (
    Dispatch
    | Result
    | JobStarted
    | WarmStart
    | Budget
    | Searched
    | Raced
    | Finalists
    | WorkerRetired
    | Clock
    | Done
)
