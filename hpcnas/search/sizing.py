"""Fits the candidates, their trainings and the final round into a time, at the measured speed."""

import math
from dataclasses import dataclass
from statistics import median

from hpcnas.search import crews
from hpcnas.search.coordinator import Coordinator
from hpcnas.search.final_round import Layout
from hpcnas.search.finalists import trainings_needed
from hpcnas.search.ladder import FACTOR
from hpcnas.search.plan import LEAST_STEPS, PAPERS_SHARE, Plan, space_for
from hpcnas.search.probing import Speed
from hpcnas.search.settings import Settings
from hpcnas.spaces.default import usual_flops

_LEAST_SHARE, _MOST_SHARE = 0.06, 0.5  # of the time, for the search
_MOST_RUNGS = 4
_LEAST_ROUNDS = 2  # candidates that each device has time for
_TRAINING_SHARE = 0.75  # of a candidate's time; the rest compiles and validates
_SLACK = 1.2  # for finalists that are slower than the probe suggests


@dataclass
class Sizing:
    coordinator: Coordinator
    settings: Settings
    images: int
    speed: Speed
    left_s: float
    fixed_steps: int | None  # of a candidate, if the user or an earlier budget has set them

    def __post_init__(self) -> None:
        self.recipe, self.usual = self.settings.full_recipe(), usual_flops(self.coordinator.task)
        needed = trainings_needed(self.settings)
        self.layout = Layout.of(self.coordinator.workers.values(), needed, self.recipe.batch)
        self.final_speed = crews.speed_up(self.layout.crew_size) / self.layout.turns

    def plan(self, laddered: bool) -> tuple[Plan, float]:
        """Also gives the epochs that a finalist is expected to get."""
        settings, left_s = self.settings, self.left_s
        # The largest networks that can be both searched among and trained fully.
        sizes = [self.usual / 20 * 1.1**power for power in range(73)]
        fitting = [
            each
            for each in sizes
            if self._search_s(each) + self._epochs_for(each) * self._epoch_s(each) <= left_s
        ]
        limit = min(max(fitting, default=sizes[0]), settings.max_flops or math.inf)
        most_epochs = self.recipe.epochs or max(
            4 * self._epochs_for(limit), self.recipe.full_epochs(self.images)
        )
        max_flops: float | None = settings.max_flops
        flops, search_s = limit, PAPERS_SHARE * left_s
        if settings.space == "default":
            max_flops, flops = limit, self._sound_flops(limit)
            # Time that the final round could not use goes to the search.
            unused_s = left_s - _SLACK * most_epochs * self._epoch_s(limit) - self.layout.overhead_s()
            search_s = max(min(self._search_s(flops), _MOST_SHARE * left_s), unused_s)
        epochs = min(most_epochs, (left_s - search_s) / self._epoch_s(flops))
        steps, rungs = self._trainings(search_s / self.speed.step_s(flops), epochs, laddered)
        until_s = self.coordinator.now() + search_s
        return Plan(max_flops, self.fixed_steps or steps, until_s, most_epochs, rungs), epochs

    def _sound_flops(self, limit: float) -> float:
        """What a candidate really has, since other limits may bind first."""
        space = space_for(self.settings, self.coordinator.task, limit)
        return median([space.cost(each).flops for each in space.starting_networks()] or [limit])

    def _epochs_for(self, flops: float) -> float:
        """A larger network deserves a longer training, and fewer images need more passes."""
        epochs = 12 * (flops / self.usual) ** (2 / 3) * math.sqrt(50_000 / self.images)
        return self.recipe.epochs or min(max(epochs, 2), 100)

    def _epoch_s(self, flops: float) -> float:
        """In the final round."""
        return self.recipe.steps(1, self.images) * self.speed.step_s(flops) / self.final_speed

    def _search_s(self, flops: float) -> float:
        """While a longer final training still gains much, the search gets little."""
        epochs_in_all = self.left_s * self.coordinator.devices / self._epoch_s(self.usual) / self.final_speed
        share = min(max(math.sqrt(epochs_in_all) / 30, _LEAST_SHARE), _MOST_SHARE)
        steps = (self.fixed_steps or LEAST_STEPS) * self.recipe.folds
        round_s = steps * self.speed.step_s(flops) / _TRAINING_SHARE
        # --trials may be only a generous upper limit, which must not shrink the networks to nothing.
        asked_s = min(
            (self.settings.trials or 0) / self.coordinator.devices * round_s, _MOST_SHARE * self.left_s
        )
        return max(share * self.left_s, _LEAST_ROUNDS * round_s, asked_s)

    def _trainings(self, steps_each: float, epochs: float, laddered: bool) -> tuple[int, int]:
        """The first rung's steps, and the rungs. A longer search gets more candidates, and longer ones."""
        devices, recipe = self.coordinator.devices, self.recipe
        in_all = _TRAINING_SHARE * steps_each * devices / recipe.folds
        trials = self.settings.trials or max(math.sqrt(in_all) / 1.7, 4 * devices)
        even, longest = in_all / trials, recipe.steps(epochs / 4, self.images)
        # A device has time to take a candidate all the way up, and a few candidates get there.
        top = min(longest, in_all / devices / 2, in_all / 5)
        first = self.fixed_steps or max(min(even / 1.5, top / FACTOR**2), LEAST_STEPS)
        rungs = min(1 + math.floor(math.log(max(top / first, 1), FACTOR) + 0.3), _MOST_RUNGS)
        if not laddered or rungs == 1:
            return max(round(min(even, longest)), LEAST_STEPS), 1
        return max(round(min(top / FACTOR ** (rungs - 1), even)), LEAST_STEPS), rungs
