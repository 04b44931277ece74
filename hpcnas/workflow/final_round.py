"""Trains the finalists of a search fully."""

from hpcnas.engine.coordinator import Coordinator
from hpcnas.engine.full_trainings import FullTrainings
from hpcnas.planning.final_round import FinalRound
from hpcnas.planning.policy import Policy
from hpcnas.runs.events import Entry, Finalists
from hpcnas.runs.run import Run
from hpcnas.training.job import FullJob
from hpcnas.workflow.finalists import FinalistChooser
from hpcnas.workflow.race import BothKinds, Race

_ATTEMPTS = 3  # in one job


def train_finalists(
    coordinator: Coordinator,
    job: FullJob,
    ends_s: float | None,
    scratch: FinalistChooser,
    policy: Policy,
    race: Race | None = None,
) -> None:
    """Trains the chosen networks. If all of them fail, the next best follow."""
    run, history, attempts = coordinator.run, coordinator.run.history, 0
    chooser = BothKinds(scratch, race, ends_s) if race else scratch
    # Against the clock, cores do more for one training than for a runner-up's.
    needed = chooser.needed() if ends_s else coordinator.devices
    final_round = FinalRound.on(coordinator.pools, needed, job.recipe.batch, policy)
    # With no clock to race, workers that share a device take turns, so that the ensemble has a choice.
    trainings = final_round.parallel if ends_s else max(final_round.parallel, len(coordinator.workers))

    def choose_unless_one_is_left() -> list[Entry]:
        nonlocal attempts
        if attempts == _ATTEMPTS or not _all_failed(run):
            return []
        attempts += 1
        entries = chooser.choose(trainings)
        run.record(Finalists(at_s=coordinator.now(), entries=entries))
        return entries

    choose_unless_one_is_left()
    entries = [*history.finalists]
    adapt = race.adapt if race else lambda job: job
    coordinator.carry_out(
        FullTrainings(coordinator, entries, job, final_round, ends_s, choose_unless_one_is_left, adapt)
    )


def _all_failed(run: Run) -> bool:
    history = run.history
    finals = (
        history.finished("final").get(entry.trial) for entry in history.finalists if entry.role == "finalist"
    )
    return all(final and not run.has_weights_of(final) for final in finals)
