"""Races pretrained networks against new ones, and gives the rest of the budget to the kind that leads."""

import math
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from hpcnas.architecture import Architecture, parse
from hpcnas.config.settings import Settings
from hpcnas.csv_text import to_csv
from hpcnas.engine.phase import Assignment, Phase
from hpcnas.planning.final_round import FinalRound, trainings_needed
from hpcnas.planning.inputs import Problem
from hpcnas.planning.policy import Policy
from hpcnas.pretrained.backbones import Pretrained
from hpcnas.pretrained.jobs import TuningJob
from hpcnas.pretrained.planning import Network, Planner, RacePolicy, Screened, screening_network
from hpcnas.pretrained.space import BackboneSpace, network, parts_of, untuned
from hpcnas.runs.events import Entry, Raced, Trial
from hpcnas.runs.ranking import CLEARLY, best_first, has_odds
from hpcnas.spaces import Space
from hpcnas.training.job import TrainingJob
from hpcnas.training.metric_names import Precision
from hpcnas.workflow.finalists import FinalistChooser
from hpcnas.workflow.frozen_networks import RANKED, SCREENED, TUNED, FrozenNetworks
from hpcnas.workflow.judging import judgements
from hpcnas.workflow.opening import OpenRun
from hpcnas.workflow.selection import validation_precision

TABLE = "pretrained.csv"
_COLUMNS = (
    *("trial", "status", "pretrained", "architecture", "rung", "fitness", "loss", "steps", "params"),
    *("flops", "started_s", "finished_s", "message"),
)


class Race:
    """The backbones' part in a search. Its steps are `screen`, `cut_short`, `follow_up` and `entries`."""

    def __init__(
        self,
        opened: OpenRun,
        settings: Settings,
        problem: Problem,
        backbones: list[Pretrained],
        policy: Policy,
    ) -> None:
        self._opened, self._settings, self._problem, self._policy = opened, settings, problem, policy
        self._coordinator, self._history = opened.coordinator, opened.coordinator.run.history
        self._say, self._rules = opened.coordinator.display.say, RacePolicy()
        within = Space(problem.task, problem.limits)
        spaces = [BackboneSpace(backbone, within) for backbone in backbones]
        for name in (space.name for space in spaces if not space.sizes):
            self._say(f"{name} is left out, since no part of it keeps within the limits.")
        self._spaces = {space.name: space for space in spaces}
        self._frozen = FrozenNetworks(opened, spaces, settings.seed, self._rules)
        self._screened: list[Screened] = []
        self._starts: dict[Network, str] = {}

    def screen(self) -> None:
        """Scores each backbone's frozen features on a sample of the images, and measures its speed."""
        spaces = [space for space in self._spaces.values() if space.sizes]
        if self._screened or not spaces:
            return
        time_s, data = self._settings.time, self._opened.data
        networks = {space: screening_network(space) for space in spaces}
        self._say(f"Trying {', '.join(space.name for space in spaces)} on a sample of the images")
        self._frozen.sample(networks, time_s and self._rules.screening_share * time_s)
        heads = self._frozen.heads({space: str(own) for space, own in networks.items()}, SCREENED)
        for space, (head, *_) in heads.items():
            image_s = self._frozen.image_s(space, networks[space])
            flop_s = image_s / networks[space].cost(self._problem.task).flops
            counts = np.ceil(np.bincount(data.labels[data.train]) * head.steps / len(data.train))
            precision = Precision(min(Precision.of(self._problem.recipe.metric, counts).images, head.steps))
            suits = self._is_suitable(heads[space], space.heads(str(networks[space]))[0])
            self._screened.append(Screened(space, head.score, suits, head.steps, precision, flop_s))
            self._say(f"{space.name}: {head.score:.2%} on {head.steps:,} images, {1 / image_s:,.0f} a second")
        trials = [
            *self._history.finished("features").values(),
            *self._history.finished("pretrained").values(),
        ]
        for name in (space.name for space in spaces if space not in heads):
            reasons = [
                f"{own.status}: {own.message}" for own in trials if own.pretrained == name and own.message
            ]
            self._say(f"{name} is left out, since it failed ({''.join(reasons[-1:])})")

    def cut_short(self, search: Phase) -> Phase:
        """Returns the search, which now ends once it has lost to the backbones at equal seconds."""
        return _Until(search, self)

    def is_decided(self, now: float) -> bool:
        """Says whether the new networks have had their chance, and the backbones need the time."""
        time_s, history = self._settings.time, self._history
        if not (time_s and self._screened and history.succeeded("search")) or self._problem.pareto:
            return False
        ours, theirs = (
            sum(getattr(order, "finished_s", now) - order.started_s for order in orders)
            for orders in (
                [order for order in history.begun("features") if order.rung == SCREENED],
                [*history.begun("probe"), *history.begun("search")],
            )
        )
        return (
            theirs >= ours and self._suits() and self._leads() and time_s - now < self._planner().wanted_s()
        )

    def follow_up(self, ends_s: float | None) -> None:
        """Plans the backbones' time, makes full trainings of frozen ones, and tries ways to fine-tune."""
        self.screen()
        if not self._screened:
            return
        if not self._history.raced:
            self._plan(ends_s)
        raced = self._usable_plan()
        assert raced
        for name, features in raced.frozen if not self._history.finalists else ():
            self._finish_frozen(self._spaces[name], features, raced.frozen_until_s)
        if self.entries(self._final_round().parallel, ends_s):
            self._prepare_starts(raced)
        if ends_s and raced.pretrained_leads and not self._history.finalists:
            self._try_tunings(raced, ends_s - (raced.frozen_until_s or raced.at_s))
        rows = map(vars, self._history.finished("pretrained").values())
        self._coordinator.run.write({TABLE: to_csv(rows, _COLUMNS)})

    def takes_all(self, ends_s: float | None, fine_tunes: bool) -> bool:
        """Says whether new networks are left with no time of their own for a full training."""
        raced, run = self._history.raced, self._coordinator.run
        if not (raced and raced.pretrained_leads and ends_s) or self._problem.pareto:
            return False
        has_frozen = any(
            final.pretrained and run.has_weights_of(final) for final in self._history.succeeded("final")
        )
        is_spent = ends_s - self._coordinator.now() < self._rules.leftover_share * ends_s
        return fine_tunes or (has_frozen and is_spent)

    def entries(self, parallel: int, ends_s: float | None) -> list[Entry]:
        """Returns the fine-tunings of a final round with this many trainings at once, the best first."""
        if not (raced := self._history.raced):
            return []
        fast = (own for own in self._untried() if self._problem.limits.is_fast_enough(parse(own[1])))
        for_loser = int(self._rules.losers_share * parallel)
        is_needed = raced.pretrained_leads or not ends_s
        room = max(parallel - for_loser if raced.pretrained_leads else for_loser, is_needed)
        networks, first = list(islice(fast, room)), self._settings.seed
        entries = [
            Entry(trial=0, role="finalist", architecture=text, seed=seed, pretrained=name)
            for seed in range(first, first + self._rules.most_seeds)
            for name, text in networks
        ]
        return [replace(entry, needed=is_needed and not place) for place, entry in enumerate(entries[:room])]

    def _prepare_starts(self, raced: Raced) -> None:
        """Fits the heads with which fine-tuning begins. No weight depends on the resolution."""
        for name, text in raced.tuned:
            space = self._spaces[name]
            features = dict(raced.frozen).get(name)
            if not features or self._frozen.is_saved(space, features):  # they were then not computed again
                features = str(screening_network(space))
            start = network(parts_of(features)[0], untuned(parts_of(text)[1]))
            self._starts[name, text] = self._frozen.start_for(space, features, str(start))

    def adapt[Training: TrainingJob](self, job: Training) -> Training:
        """Gives a training of a pretrained network its first weights, its batch and its length."""
        if not job.pretrained:
            return job
        recipe = replace(job.recipe, batch=self._batch)
        spare = self._rules.spare_epochs if self._settings.time else 1
        epochs = recipe.epochs or spare * self._planner().wanted_epochs()
        start = self._starts.get((job.pretrained, job.architecture)) or self._frozen.weights(
            self._spaces[job.pretrained]
        )
        return replace(
            job, recipe=recipe, steps=recipe.steps(epochs, len(self._opened.data.train)), start_from=start
        )

    @property
    def _batch(self) -> int:
        return min(self._settings.batch or self._rules.batch, self._problem.recipe.batch)

    def _usable_plan(self) -> Raced | None:
        """Returns the journal's plan, without the backbones that this job has had to leave out."""
        raced, names = self._history.raced, {own.space.name for own in self._screened}
        return raced and replace(
            raced,
            frozen=[own for own in raced.frozen if own[0] in names],
            tuned=[own for own in raced.tuned if own[0] in names],
        )

    def _scores(self) -> tuple[float, float]:
        """Returns the best score of the backbones, and that of the new networks."""
        new = (*self._history.succeeded("probe"), *self._history.succeeded("search"))
        return max(own.score for own in self._screened), max((trial.score for trial in new), default=0)

    def _is_suitable(self, heads: list[Trial], on_last_stage: Architecture) -> bool:
        """Says whether pretraining has taught a backbone much about these images. The best head is first.

        Early stages suit any images, so the last one must get most right, and not be far behind them.
        """
        data, best = self._opened.data, heads[0]
        last = next((own for own in heads if own.architecture == str(on_last_stage)), best).accuracy or 0
        # An image that is the only one of its class in the sample could not have been got right.
        sizes, share = np.bincount(data.labels[data.train]), min(best.steps / len(data.train), 1)
        alone = np.average((1 - share) ** (sizes - 1).clip(min=0), weights=sizes)
        guessing, possible = 1 / self._problem.task.classes, max(1 - alone, self._rules.least_not_alone)
        needed = guessing + self._rules.suitable * (1 - guessing) * possible
        return last >= needed and not has_odds(best.accuracy or 0, last, self._rules.wide_lead)

    def _suits(self) -> bool:
        """Says whether any backbone suits the images. If not, a new design may yet do far better."""
        return any(own.suits for own in self._screened)

    def _leads(self) -> bool:
        """Says whether backbones lead. They must lead widely if unsuited, or if new networks barely began."""
        pretrained, scratch = self._scores()
        epochs = max((trial.epochs for trial in self._history.succeeded("search")), default=math.inf)
        if self._suits() and epochs >= self._rules.epochs_to_compare:
            precision = validation_precision(self._opened.data, self._problem.recipe.metric)
            return not precision.is_ahead(scratch, pretrained, CLEARLY)
        return has_odds(pretrained, scratch, self._rules.wide_lead)

    def _final_round(self) -> FinalRound:
        needed = trainings_needed(self._problem, self._policy) + self._problem.pareto
        return FinalRound.on(self._coordinator.allocation, needed, self._problem.recipe.batch, self._policy)

    def _planner(self) -> Planner:
        data, found = self._opened.data, judgements(self._history, self._problem, self._policy)
        speed = self._final_round().group_size ** self._policy.group_gain
        sizes = len(data.train), len(data.val) + len(data.test)
        devices, prediction_cost_matters = self._coordinator.devices, self._problem.prediction_cost_matters
        return Planner(self._screened, *sizes, devices, speed, found, prediction_cost_matters, self._rules)

    def _plan(self, ends_s: float | None) -> None:
        now, final_round, leads = self._coordinator.now(), self._final_round(), self._leads()
        # Trainings that must take place as well, such as a named baseline's, keep their share of the time.
        seconds = (ends_s - now - final_round.overhead_s()) / final_round.rounds if ends_s else math.inf
        split = self._planner().plan(max(seconds, 0), with_frozen=leads)
        pretrained, scratch = self._scores()
        outcome = (
            f", so the {'pretrained' if leads else 'new'} ones get the rest of the time" if ends_s else ""
        )
        if too_short := leads and not (split.frozen or split.tuned):
            leads, outcome = False, ", but the time that is left is too short for any pretrained network"
        self._coordinator.run.record(
            Raced(
                at_s=now,
                pretrained_score=pretrained,
                scratch_score=scratch,
                pretrained_leads=leads,
                frozen=split.frozen,
                tuned=split.tuned,
                frozen_until_s=now + split.frozen_s if ends_s and split.frozen else None,
                too_short=too_short,
            )
        )
        self._say(f"Pretrained networks have {pretrained:.2%} and new ones {scratch:.2%}{outcome}")

    def _finish_frozen(self, space: BackboneSpace, features: str, until_s: float | None) -> None:
        if self._frozen.is_saved(space, features):
            return
        size, planner = parts_of(features)[0], self._planner()
        self._say(f"Computing the features of {space.name} at {size[0]}x{size[1]}")
        image_s = planner.image_s(planner.named(space.name), size)
        self._frozen.complete(space, features, image_s, until_s and until_s - planner.heads_s / 2)
        heads = self._frozen.heads({space: features}, RANKED).get(space, ())
        fast = (own for own in heads if self._problem.limits.is_fast_enough(parse(own.architecture)))
        if head := next(fast, None):
            self._frozen.finalise(space, features, head.architecture)

    def _try_tunings(self, raced: Raced, seconds: float) -> None:
        if not (trial_s := self._planner().trial_s(raced.tuned, seconds)):
            return
        left = [own for own in raced.tuned if not self._trials_of(own)]
        recipe, seed = replace(self._problem.recipe, folds=1), self._settings.seed
        jobs = (
            TuningJob(text, recipe, 0, seed=seed, pretrained=name, max_train_s=trial_s) for name, text in left
        )
        self._frozen.carry_out(map(self.adapt, jobs), TUNED)

    def _trials_of(self, planned: Network) -> list[Trial]:
        trials = self._history.finished("pretrained").values()
        return [trial for trial in trials if (trial.pretrained, trial.architecture) == planned]

    def _untried(self) -> list[Network]:
        """Lists the planned fine-tunings that have not failed, those with the best trials first."""
        finals = self._history.finalists_results()
        failed = {
            (final.pretrained, final.architecture) for final in finals if final and final.status != "ok"
        }
        raced = self._usable_plan()
        planned = [own for own in (raced.tuned if raced else ()) if own not in failed]
        trials = best_first(trial for own in planned for trial in self._trials_of(own))
        ranked = [(trial.pretrained, trial.architecture) for trial in trials if trial.status == "ok"]
        return list(dict.fromkeys([*ranked, *(own for own in planned if not self._trials_of(own))]))


@dataclass(frozen=True)
class BothKinds:
    """Chooses a final round's entries as a `FinalistChooser` does, but from both kinds of network."""

    scratch: FinalistChooser
    race: Race
    ends_s: float | None

    def choose(self, parallel: int) -> list[Entry]:
        tuned = self.race.entries(parallel, self.ends_s)
        takes_all = self.race.takes_all(self.ends_s, bool(tuned))
        room = parallel - len(tuned) if tuned or not takes_all else 0
        new = self.scratch.choose(max(room, 1))
        if takes_all:  # new networks then get only spare devices, except for a baseline
            new = [entry for entry in new if room > 0 or entry.role == "baseline"]
            new = [replace(entry, needed=entry.needed and entry.role == "baseline") for entry in new]
        entries = sorted([*tuned, *new], key=lambda entry: not entry.needed)
        first = self.scratch.history.next_number("final")
        return [replace(entry, trial=number) for number, entry in enumerate(entries, first)]


class _Until(Phase):
    """Passes a search on, until the race is decided."""

    def __init__(self, search: Phase, race: Race) -> None:
        self._search, self._race, self._is_over = search, race, False
        self.wait_until, self._next_look = search.wait_until, 0.0

    def ask(self, count: int, now: float) -> list[Assignment]:
        if not self._is_over and now >= self._next_look:  # a look takes longer the more trials there are
            self._is_over, self._next_look = self._race.is_decided(now), now + 1
        return [] if self._is_over else self._search.ask(count, now)

    def tell(self, trials: list[Trial]) -> None:
        self._search.tell(trials)

    def under_way(self) -> None:
        self._search.under_way()
