"""Replays a run's journal, to tell what has happened so far."""

from dataclasses import dataclass, field

from hpcnas.planning.plan import Plan
from hpcnas.runs import events
from hpcnas.runs.events import Dispatch, Entry, Event, Order, Role, Trial
from hpcnas.runs.findings import Findings
from hpcnas.training.job import Purpose


@dataclass
class History:
    """Holds the state of a run, which is rebuilt by applying its journal's events in order."""

    elapsed_s: float = 0.0  # over all the run's jobs
    jobs: list[events.JobStarted] = field(default_factory=list)
    retired: list[events.WorkerRetired] = field(default_factory=list)
    warm_start: dict[str, list[tuple[str, float | None]]] = field(default_factory=dict)  # by file
    budget: events.Budget | None = None  # the latest. A new one resets the next four.
    searched: events.Searched | None = None
    raced: events.Raced | None = None
    finalists: list[Entry] = field(default_factory=list)
    done: bool = False
    winner: int | None = None  # the number of the full training that `best/` holds
    findings: Findings = field(default_factory=Findings)
    # By purpose, then by number. Results stand in the order of their arrival.
    in_flight: dict[Purpose, dict[int, Dispatch]] = field(default_factory=dict)
    results: dict[Purpose, dict[int, Trial]] = field(default_factory=dict)

    def apply(self, event: Event) -> None:
        """Adds the next event. One is skipped if it refers to a line that was deleted from the journal."""
        self.elapsed_s = max(self.elapsed_s, event.at_s)
        match event:
            case Dispatch(purpose=purpose, trial=number):
                self.running(purpose)[number] = event
                if purpose == "final":  # a score under this number would be of other weights
                    self.finished("test").pop(number, None)
            case events.Result(purpose=purpose, trial=number):
                if dispatch := self.running(purpose).pop(number, None):
                    self.finished(purpose)[number] = Trial.of(dispatch, event)
            case events.WorkerRetired():
                self.retired.append(event)
            case events.JobStarted():
                self.jobs.append(event)
            case events.WarmStart():
                self.warm_start[event.source] = event.evaluations
            case events.Budget():
                self.budget, self.searched, self.finalists, self.done = event, None, [], False
                self.raced = None
            case events.Raced():
                self.raced = event
            case events.Searched():
                self.searched = event
            case events.Finalists():
                self.finalists += event.entries
            case events.Done(winner=winner, training=copy):
                if training := self.finished("final").get(winner, copy):
                    self.running("final").pop(winner, None)
                    self.finished("final")[winner] = training
                    self.done, self.winner = True, winner
                    self.findings = event.findings or Findings()

    @property
    def plan(self) -> Plan | None:
        return self.budget.plan if self.budget else None

    def running(self, purpose: Purpose) -> dict[int, Dispatch]:
        """Returns the trials that were sent out and have no result, by number."""
        return self.in_flight.setdefault(purpose, {})

    def finished(self, purpose: Purpose) -> dict[int, Trial]:
        """Returns the trials that have a result, good or bad, by number."""
        return self.results.setdefault(purpose, {})

    def begun(self, purpose: Purpose) -> list[Order]:
        """Returns the trials that are running or finished."""
        return [*self.running(purpose).values(), *self.finished(purpose).values()]

    def succeeded(self, purpose: Purpose) -> list[Trial]:
        """Returns the trials that ended with the status "ok"."""
        return [trial for trial in self.finished(purpose).values() if trial.status == "ok"]

    def finalists_results(self, role: Role | None = None) -> list[Trial | None]:
        """Returns the result, if there is one yet, of each finalist or of each in this role."""
        entries = (entry for entry in self.finalists if role in (None, entry.role))
        return [self.finished("final").get(entry.trial) for entry in entries]

    def next_number(self, purpose: Purpose) -> int:
        """Returns the lowest number above those of all trials with this purpose, begun or only planned."""
        planned = [entry.trial for entry in self.finalists] if purpose == "final" else []
        return 1 + max([*self.running(purpose), *self.finished(purpose), *planned], default=-1)

    def candidates(self) -> int:
        """Counts the networks that the search has begun. One that trains on has a trial for each rung."""
        return sum(not order.rung for order in self.begun("search"))

    def first_rung(self) -> list[Trial]:
        """Returns every successful candidate, after the one length of training that all of them had."""
        return [trial for trial in self.succeeded("search") if not trial.rung]
