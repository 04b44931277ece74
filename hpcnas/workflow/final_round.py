"""Trains the finalists of a search fully."""

from dataclasses import replace

from hpcnas.architecture import parse
from hpcnas.engine.coordinator import Coordinator
from hpcnas.engine.full_trainings import FullTrainings
from hpcnas.planning.final_round import FinalRound, gpu_group_sizes
from hpcnas.planning.policy import Policy
from hpcnas.runs.events import Entry, Finalists
from hpcnas.runs.history import History
from hpcnas.runs.ranking import best_first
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
    """Trains the chosen networks. The next best follow if all fail, and further seeds if they end early."""
    run, history, attempts = coordinator.run, coordinator.run.history, 0
    chooser = BothKinds(scratch, race, ends_s) if race else scratch
    plan = history.plan
    assert plan
    needed, batch, most_gpus = coordinator.devices, job.recipe.batch, 1
    if ends_s:  # against the clock, devices do more for one training than for a runner-up's
        first = history.finalists or chooser.choose(1)
        needed = 1 if plan.finalists else sum(entry.needed for entry in first)
        flops = parse(first[0].architecture).cost(coordinator.task).flops if first else 0
        most_gpus = min(plan.most_gpus, max(gpu_group_sizes(coordinator.devices, batch, flops, policy)))
    final_round = FinalRound.on(coordinator.allocation, needed, batch, policy, most_gpus)
    # With no clock to race, workers that share a device take turns, so that the ensemble has a choice.
    trainings = final_round.parallel if ends_s else max(final_round.parallel, len(coordinator.workers))

    def further_entries() -> list[Entry]:
        nonlocal attempts
        if attempts < _ATTEMPTS and _all_failed(run):
            attempts += 1
            entries = chooser.choose(max(trainings, plan.finalists))
            entries = [replace(entry, needed=True) for entry in entries] if plan.finalists else entries
        elif ends_s and scratch.networks_needed == 1 and not job.recipe.epochs:
            with_them = replace(final_round, needed=len(history.finalists) + final_round.parallel)
            left_s = ends_s - coordinator.now() - with_them.overhead_s(len(history.finished("search")))
            entries = _further_seeds(history, left_s, final_round.parallel, policy)
        else:
            return []
        if entries:
            run.record(Finalists(at_s=coordinator.now(), entries=entries))
        return entries

    further_entries()
    entries = [*history.finalists]
    adapt = race.adapt if race else lambda job: job
    coordinator.carry_out(
        FullTrainings(coordinator, entries, job, final_round, ends_s, further_entries, adapt)
    )


def _further_seeds(history: History, left_s: float, parallel: int, policy: Policy) -> list[Entry]:
    """Returns seeds of the best finalist for the ensemble, if all have ended with time for another round."""
    entries, finals = {entry.trial: entry for entry in history.finalists}, history.finished("final")
    if entries.keys() - finals.keys():
        return []
    trained = best_first(finals[number] for number in entries if finals[number].status == "ok")
    best = next((final for final in trained if final.role == "finalist"), None)
    if not best or left_s < best.steps * best.usual_step_s:
        return []
    count = min(parallel, policy.ensemble_members - len(entries))
    number, seed = history.next_number("final"), 1 + max(entry.seed for entry in entries.values())
    return [
        replace(entries[best.trial], trial=number + place, seed=seed + place, needed=True)
        for place in range(count)
    ]


def _all_failed(run: Run) -> bool:
    return all(final and not run.has_weights_of(final) for final in run.history.finalists_results("finalist"))
