"""The run's CSV files, as views of its history."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hpcnas.runs.events import Trial
from hpcnas.runs.history import History
from hpcnas.runs.ranking import longest_trainings

TRIALS = (
    *("trial", "status", "architecture", "fitness", "epochs", "params", "flops", "rank", "started_s"),
    *("finished_s", "compile_s", "train_s", "validate_s", "waited_s", "loss", "steps", "folds", "seed"),
    *("rung", "continues", "attempt", "device", "message", "parent"),
)
SUMMARY = (
    *("role", "architecture", "params", "flops", "val_accuracy", "test_accuracy", "fitness", "test_fitness"),
    *(
        "status",
        "epochs",
        "seed",
        "trial",
        "search_trial",
        "rank",
        "compile_s",
        "train_s",
        "message",
        "batch",
    ),
    *("fitness_without_leaks", "test_accuracy_without_leaks", "test_fitness_without_leaks"),
    *("latency_ms", "members"),
)
PARETO = ("trial", "architecture", "fitness", "params", "flops", "epochs", "latency_ms")
SPLITS = ("file", "label", "split", "group")


@dataclass(frozen=True)
class SummaryRow:
    """A full training, with its score on the test images if it was given one."""

    role: str  # its own, or "winner"
    final: Trial
    test: Trial | None

    @property
    def test_accuracy(self) -> float | None:
        return self.test.accuracy if self.test else None

    @property
    def test_fitness(self) -> float | None:
        return self.test.fitness if self.test else None

    def cells(self) -> dict[str, object]:
        """Returns the row of summary.csv."""
        tested = {f"test_{name}": value for name, value in vars(self.test).items()} if self.test else {}
        return vars(self.final) | tested | {"role": self.role, "val_accuracy": self.final.accuracy}


def summary_rows(history: History) -> list[SummaryRow]:
    """Returns a row for each full training, the winner first. A baseline that won has one in each role."""
    rows = []
    for number, final in sorted(history.finished("final").items()):
        test = history.finished("test").get(number)
        won = number == history.winner and final.role != "trained"
        if won:
            rows.append(SummaryRow("winner", final, test))
        if not won or final.role == "baseline":
            rows.append(SummaryRow(str(final.role), final, test))
    return sorted(rows, key=lambda row: row.role != "winner")


def summary_cells(history: History) -> list[dict[str, Any]]:
    """Returns the rows of summary.csv: those of the full trainings, and then the ensemble's."""
    rows = [with_latency(row.final, history) | row.cells() for row in summary_rows(history)]
    return [*rows, *filter(None, [ensemble_cells(history)])]


def ensemble_cells(history: History) -> dict[str, Any] | None:
    """Returns the ensemble's row of summary.csv, if there is one. Its costs are its members' together."""
    ensemble, finals = history.findings.ensemble, history.finished("final")
    if not ensemble or not finals.keys() >= set(ensemble.members):
        return None
    members = [finals[number] for number in ensemble.members]
    costs = ("params", "flops", "compile_s", "train_s")
    return {name: sum(getattr(member, name) for member in members) for name in costs} | {
        "role": "ensemble",
        "status": "ok",
        "architecture": " + ".join(member.architecture for member in members),
        "members": " ".join(map(str, ensemble.members)),
        "val_accuracy": ensemble.accuracy,
        "test_accuracy": ensemble.test_accuracy,
        "fitness": ensemble.fitness,
        "test_fitness": ensemble.test_fitness,
        "latency_ms": ensemble.latency_s and 1000 * ensemble.latency_s,
    }


def with_latency(trial: Trial, history: History) -> dict[str, Any]:
    """Returns a trial's cells, with its network's latency if that was measured."""
    seconds = history.findings.latencies_s.get(trial.architecture)
    return vars(trial) | {"latency_ms": seconds and 1000 * seconds}


def winner_of(history: History) -> SummaryRow | None:
    """Returns the row of summary.csv whose weights are in `best/`."""
    return next((row for row in summary_rows(history) if row.final.trial == history.winner), None)


def seed_rows(history: History) -> list[SummaryRow]:
    """Returns the rows of the train command that repeat the saved model's training, one for each seed.

    It leaves out an ensemble's other architectures, and all if fine-tuning lost to the model it began with.
    """
    winner = winner_of(history)
    if not winner or winner.role != "trained":
        return []
    return [
        row
        for row in summary_rows(history)
        if row.role == "trained" and row.final.architecture == winner.final.architecture
    ]


def pareto_front(history: History, size: Callable[[Trial], float], longest: bool) -> list[Trial]:
    """Returns the candidates that no other beats without being larger, the smallest first.

    All are taken after their shortest training, or their `longest`.
    """
    front: list[Trial] = []
    for trial in sorted(compared_for_front(history, longest), key=lambda trial: (size(trial), -trial.score)):
        if not front or trial.score > front[-1].score:
            front.append(trial)
    return front


def compared_for_front(history: History, longest: bool) -> list[Trial]:
    """Returns each candidate after its shortest training, or after its `longest`."""
    return longest_trainings(history.succeeded("search")) if longest else history.first_rung()
