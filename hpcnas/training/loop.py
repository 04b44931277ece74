"""The training loop: it takes one job's steps on schedule, saves checkpoints, and scores the result."""

import itertools
import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save

from hpcnas.atomic import write_atomically
from hpcnas.data import Dataset
from hpcnas.data.splits import MOST_VAL
from hpcnas.training import checkpoint
from hpcnas.training.averaging import WeightAverage
from hpcnas.training.backend import Backend
from hpcnas.training.batches import INDEX, Feed, ordered_plans
from hpcnas.training.failures import TrainingFailed
from hpcnas.training.job import CandidateJob, FullJob, Job, Outcome, ProbeJob, ScoringJob, TrainingJob
from hpcnas.training.learners import Arrays, Learner, Step
from hpcnas.training.losses import Losses
from hpcnas.training.recipes import Recipe
from hpcnas.training.sampling import ImportanceSampler, Sampler
from hpcnas.training.scoring import Scorer

CHECKPOINT_EVERY_S = 30.0
_TIMED_CALLS = 32
_CALLS_FOR_SPEED = 4
_UNEVEN_STEPS = 10  # the first ones say little about the speed of the rest
_LEAST_TRAINING_S = 2.0  # even when the time is up: an untrained network is of no use
_CURVE_POINTS = 8
_CURVE_IMAGES = 512  # few for each point of the curve, since the training waits for them
_SCORING_MARGIN = 1.3

Report = Callable[[float], object]


class Stopwatch:
    """Adds up the seconds that each part of a job takes."""

    def __init__(self) -> None:
        self.started = time.monotonic()
        self.seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def timing(self, part: str) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            self.seconds[part] += time.monotonic() - began


@dataclass
class TrainingLoop:
    """Carries out one job. If its batch is smaller than the job's, it takes more steps in proportion."""

    job: Job
    data: Dataset
    feed: Feed
    scaling: np.ndarray
    recipe: Recipe  # the job's, with the network's own settings and the batch that fits
    learner: Learner
    backend: Backend
    stopwatch: Stopwatch
    report: Report

    def __post_init__(self) -> None:
        started, deadline_s = self.stopwatch.started, self.job.deadline_s
        self.timing, self.classes = self.stopwatch.timing, len(self.data.class_names)
        self.deadline = math.inf if deadline_s is None else started + deadline_s
        self.steps_done, self.evened, self.progress = 0, (started, 0), 0.0
        self.step_times: deque[float] = deque(maxlen=_TIMED_CALLS)
        self.scorer = Scorer(
            self.data, self.feed, self.scaling, self.learner, self.recipe, lambda: self.report(self.progress)
        )

    def run(self) -> Outcome:
        """Trains or scores the network, as the kind of job says."""
        job = self.job
        if isinstance(job, ScoringJob):
            with self.timing("validate_s"):
                return self.scorer.test(
                    load_file(job.weights), job.keep_beside, self.backend.layout, job.temperature
                )
        if isinstance(job, ProbeJob) and job.start_from and not job.steps:
            with self.timing("validate_s"):
                return self.scorer.try_augmentations(
                    load_file(job.start_from), job.augmentations, job.thorough
                )
        assert isinstance(job, TrainingJob)
        stretch = job.recipe.batch / self.recipe.batch
        outcome = self._fit_folds(
            replace(job, steps=math.ceil(job.steps * stretch), steps_before=round(job.steps_before * stretch))
        )
        return replace(
            outcome,
            steps=max(round(outcome.steps / stretch), 1),
            step_s=median(self.step_times) * stretch,
            batch=self.recipe.batch,
        )

    def _splits(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Returns the training and validation images of each fold."""
        data, recipe = self.data, self.recipe
        if recipe.folds > 1:
            return data.folds(recipe.folds)
        if recipe.train_on_val:
            return [(np.concatenate([data.train, data.val]), data.val[:0])]
        # A data set's own validation split can take longer to score than a candidate takes to train.
        whole = isinstance(self.job, FullJob) or data.options.val_size
        return [(data.train, data.val if whole else data.sample(data.val, MOST_VAL))]

    def _fit_folds(self, job: TrainingJob) -> Outcome:
        data, recipe = self.data, self.recipe
        with self.timing("compile_s"):
            plan = next(ordered_plans(data.train, self.feed.shape, recipe.batch, recipe))
            blank = self._step(job, plan, np.ones(self.classes), 0, 0)
            self.learner.compile(self.feed, self.scaling, blank)
        folds = []
        for train, val in self._splits():
            outcome, weights = self._fit(job, train, val)
            folds.append(outcome)
        if len(folds) > 1:
            means = {
                name: fmean(getattr(fold, name) for fold in folds) for name in ("fitness", "accuracy", "loss")
            }
            outcome = replace(folds[0], **means)  # type: ignore[arg-type]
        if job.save_to and not (isinstance(job, CandidateJob) and (outcome.fitness or 0) <= job.save_above):
            write_atomically(Path(job.save_to), save(weights))
        return outcome

    def _fit(self, job: TrainingJob, train: np.ndarray, val: np.ndarray) -> tuple[Outcome, Arrays]:
        is_full, variables = isinstance(job, FullJob), self.learner.variables
        # Validation images decide whether the average is kept. A backbone is too slow to be scored twice.
        can_average = is_full and self.recipe.decay and len(val) and not variables.pretrained
        average = WeightAverage(self.recipe, len(train), variables.params if can_average else ())
        with self.timing("train_s"):
            self.learner.start(job.seed, load_file(job.start_from) if job.start_from else None)
            position, loss = self._train(job, train, val, average)
            weights = self.learner.weights()
            averaged = self._averaged(job, train, weights, average) if average.count else None
        with self.timing("validate_s"):
            if isinstance(job, ProbeJob):
                outcome = self.scorer.try_augmentations(weights, job.augmentations, job.thorough)
            elif is_full:
                outcome = self.scorer.validate(weights, val, self.data.leaked_val, job.save_to, averaged)
                weights = averaged if averaged and outcome.averaged else weights
            else:
                outcome = self.scorer.validate(weights, val)
        steps = job.steps_before + position.step
        epochs = steps * self.recipe.batch / len(train)
        curve = (*position.curve, (epochs, loss, outcome.accuracy)) if is_full else ()
        return replace(outcome, loss=loss, steps=steps, epochs=epochs, curve=curve), weights

    def _train(
        self, job: TrainingJob, train: np.ndarray, val: np.ndarray, average: WeightAverage
    ) -> tuple[checkpoint.Position, float]:
        """Takes steps until the schedule ends, by the steps or by the clock, whichever is first."""
        learner, recipe, at_once = self.learner, self.recipe, self.backend.steps_a_call
        saved = checkpoint.beside(job.save_to) if isinstance(job, FullJob) and job.save_to else None
        given = train, self.feed.shape, recipe, job.seed
        # The loss of two blended images says little about either.
        is_selective = recipe.importance and isinstance(job, FullJob) and not recipe.mixup
        sampler = ImportanceSampler(*given, self.classes) if is_selective else Sampler(*given)
        position = (
            checkpoint.restore(saved, learner, recipe.batch, sampler.state, average.state)
            if saved
            else checkpoint.Position()
        )
        counts = np.bincount(self.data.labels[train], minlength=self.classes).clip(min=1)
        class_weights = np.ones(len(counts)) if recipe.metric == "accuracy" else counts.mean() / counts
        plans, losses = sampler.plans(job.steps_before + position.step), Losses(sampler)
        began = last_saved = now = time.monotonic()
        first_progress, scoring_s = position.progress, 0.0
        left_s = self.deadline - began if isinstance(job, FullJob) else math.inf
        max_s = (job.max_train_s or math.inf) * (1 - first_progress)

        while True:
            numbers = range(position.step, max(min(position.step + at_once, job.steps), position.step + 1))
            steps = [
                self._step(job, plan, class_weights, number, position.progress, sampler.weights(plan))
                for number, plan in zip(numbers, plans, strict=False)
            ]
            losses.add(steps, learner.advance(self.feed, self.scaling, steps))
            losses.wait(keep=at_once > 1)  # a GPU stays busy with the latest call
            position.step += len(steps)
            before, now = now, time.monotonic()
            self.step_times.append((now - before) / len(steps))
            allowed_s = min(max(left_s - scoring_s, _LEAST_TRAINING_S), max_s)
            by_clock = first_progress + (1 - first_progress) * (now - began) / allowed_s
            by_steps = position.step / job.steps * self._slowness()
            self.progress = position.progress = max(position.progress, by_steps, by_clock)
            self.report(self.progress)
            if isinstance(job, CandidateJob):
                self._give_up_if_late(job, now, len(steps))
            if position.progress >= 1:
                return position, losses.mean()
            if average.is_due(position.step, position.progress):
                average.add(learner.weights(), position.progress)
            is_on_curve = position.progress * _CURVE_POINTS >= len(position.curve) + 1
            # A training that is continued after its last point must still measure what its end will take.
            if saved and (is_on_curve or (position.curve and not scoring_s)):
                will_average = average.will_be_used(position.step, position.progress)
                accuracy, scoring_s = self._glance(val, is_first=not scoring_s, averages=will_average)
                if is_on_curve:
                    epoch = position.step * recipe.batch / len(train)
                    position.curve.append((epoch, losses.mean(), accuracy))
            if saved and now - last_saved > CHECKPOINT_EVERY_S:
                checkpoint.store(saved, learner, position, sampler.state, average.state)
                last_saved = now

    def _averaged(self, job: TrainingJob, train: np.ndarray, last: Arrays, average: WeightAverage) -> Arrays:
        """Returns the averaged weights, with batch norm statistics from a few steps that change nothing."""
        learner, alike = self.learner, np.ones(self.classes)
        learner.start(job.seed, last | average.mean())
        plans = Sampler(train, self.feed.shape, self.recipe, job.seed).plans(0)
        steps = (
            self._step(job, plan, alike, number, 0)._replace(learning_rate=np.float32(0))
            for number, plan in zip(range(learner.steps_for_statistics), plans, strict=False)
        )
        for call in itertools.batched(steps, self.backend.steps_a_call, strict=False):
            learner.advance(self.feed, self.scaling, [*call])
            self.report(self.progress)
        return learner.weights()

    def _slowness(self) -> float:
        """Returns the factor by which a slow candidate's steps are cut, or 1 if they are not.

        It uses the median time of a step, which a stall does not move.
        """
        job = self.job
        if not (
            isinstance(job, CandidateJob) and job.most_step_s and len(self.step_times) > _CALLS_FOR_SPEED
        ):
            return 1
        slowness = median(self.step_times) * job.recipe.batch / self.recipe.batch / job.most_step_s
        return max(min(slowness, job.steps / job.least_steps), 1)

    def _glance(self, val: np.ndarray, is_first: bool, averages: bool) -> tuple[float | None, float]:
        """Returns the accuracy on a sample, and the seconds for all that must follow the last step."""
        # Fine-tuning may see few images in all, and each costs much.
        images = 2 * self.recipe.batch if self.learner.variables.pretrained else _CURVE_IMAGES
        weights, sample = self.learner.weights(), self.data.sample(val, images)
        if is_first:  # the first call may compile, which must not be timed
            self.scorer.validate(weights, sample[:1])
        began = time.monotonic()
        accuracy = self.scorer.validate(weights, sample).accuracy
        image_s = (time.monotonic() - began) / max(len(sample), self.recipe.batch)
        gpus = self.backend.gpus  # the test runs on one
        scoring_s = image_s * ((1 + averages) * len(val) + gpus * len(self.data.test))
        averaging_s = averages * self.learner.steps_for_statistics * median(self.step_times)
        return accuracy, _SCORING_MARGIN * scoring_s + averaging_s

    def _step(
        self,
        job: TrainingJob,
        plan: np.ndarray,
        class_weights: np.ndarray,
        number: int,
        progress: float,
        own_weights: Any = 1,
    ) -> Step:
        labels = self.data.labels[plan[INDEX]]
        learning_rate = self.recipe.learning_rate(max(progress, number / job.steps), job.steps)
        noise = self.learner.noise(job.seed, job.steps_before + number)
        return Step(
            plan, labels, np.float32(class_weights[labels] * own_weights), np.float32(learning_rate), noise
        )

    def _give_up_if_late(self, job: CandidateJob, now: float, steps: int) -> None:
        self.steps_done += steps
        if self.steps_done <= _UNEVEN_STEPS:
            self.evened = now, self.steps_done
        since, steps_then = self.evened
        measured, left = (
            self.steps_done - steps_then,
            job.steps * self.recipe.folds / self._slowness() - self.steps_done,
        )
        needed = left * (now - since) / measured if measured >= _UNEVEN_STEPS else 0
        if left > 0 and now + needed > self.deadline:
            raise TrainingFailed(
                "out_of_time", f"it could not finish in the {job.deadline_s:.0f} s left for it"
            )
