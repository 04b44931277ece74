"""What rank 0 works out once the networks are trained. It is journalled with the end of the run."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Ensemble:
    """The full trainings that `ensemble/` combines, and how well they do together."""

    members: tuple[int, ...]  # the numbers of the trainings
    shares: tuple[float, ...]
    fitness: float
    accuracy: float
    test_fitness: float | None = None
    test_accuracy: float | None = None
    latency_s: float | None = None


@dataclass(frozen=True, kw_only=True)
class PairedTest:
    """The winner's lead over a baseline on the same test images, with its 95% interval."""

    winner: int
    baseline: int
    lead: float
    low: float
    high: float
    p_value: float


@dataclass(frozen=True, kw_only=True)
class Findings:
    """Holds the results of a run that belong to no single trial."""

    ensemble: Ensemble | None = None
    paired_test: PairedTest | None = None
    temperature: float | None = None  # of the winner, if it is calibrated
    grouped: bool = False  # whether some test images share a group, so that intervals resample groups
    latencies_s: dict[str, float] = field(default_factory=dict)  # measured, by architecture
    latency_cpu: str = ""  # on which they were measured
