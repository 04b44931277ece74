"""Carries out jobs on one data set: from architecture text to fitness."""

import itertools
import math
import platform
import time
import traceback
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from ctypes import CDLL
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import jax
import numpy as np
from safetensors.numpy import load_file, save

from hpcnas.architecture import Task, parse
from hpcnas.atomic import write_atomically
from hpcnas.data import DataOptions, Dataset, open_dataset
from hpcnas.data.splits import MOST_VAL
from hpcnas.training import checkpoint, inference
from hpcnas.training.backend import Backend, detect
from hpcnas.training.batches import INDEX, Feed, ordered_plans, training_plans
from hpcnas.training.job import Job, Outcome, Status
from hpcnas.training.learners import Arrays, HelperLost, Step, learner_for
from hpcnas.training.tolerance import tolerated

CHECKPOINT_EVERY_S = 30.0
_STEPS_FOR_LOSS = 32
_TIMED_CALLS = 32
_UNEVEN_STEPS = 10  # the first ones say little about the speed of the rest
_LEAST_TRAINING_S = 2.0  # even when the time is up: an untrained network is of no use
_TRIM_EVERY = 10  # jobs
_CURVE_POINTS = 12
_CURVE_IMAGES = 1024
_TOLERANCE_IMAGES = 1000
_SCORING_MARGIN = 1.3


class _GiveUp(Exception):
    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status


class Trainer:
    """Several threads may run jobs at once; they share the data and the compiled programs."""

    def __init__(self, data: Dataset, backend: Backend) -> None:
        self.data, self.backend = data, backend
        self.task = Task(data.shape, len(data.class_names))
        self.feed = Feed(data.images, backend)
        self._jobs = itertools.count(1)
        device = jax.devices()[0]
        self.model = f"{platform.machine()} CPU" if device.platform == "cpu" else device.device_kind

    def run(self, job: Job, report: Callable[[float], object] = lambda _: None) -> Outcome:
        """Reports the share done after every step. Never raises: a failure is an outcome with a status."""
        if next(self._jobs) % _TRIM_EVERY == 0:
            CDLL(None).malloc_trim(0)  # malloc is told to keep its memory, which fragments it
        work = _Work(self, job, report)
        try:
            outcome = work.carry_out()
        except _GiveUp as reason:
            outcome = Outcome(reason.status, message=str(reason))
        except HelperLost as error:
            outcome = Outcome("crashed", message=str(error))
        except OSError as error:
            outcome = Outcome("storage_failed", message=str(error))
        except Exception as error:
            memory = isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)
            message = traceback.format_exception_only(error)[0].strip()[:500]
            outcome = Outcome("out_of_memory" if memory else "error", message=message)
        return replace(outcome, **work.seconds)  # type: ignore[arg-type]


def open_trainer(data_folder: Path, options: DataOptions) -> Trainer:
    """Raises if this process's device cannot compute."""
    detect().jit(lambda x: x @ x)(np.ones((8, 8), np.float32)).block_until_ready()
    return Trainer(open_dataset(data_folder, options), detect())


class _Work:
    def __init__(self, trainer: Trainer, job: Job, report: Callable[[float], object]) -> None:
        self.trainer, self.data, self.job, self.report = trainer, trainer.data, job, report
        self.started = time.monotonic()
        self.seconds: dict[str, float] = defaultdict(float)
        self.steps_done, self.evened, self.progress = 0, (self.started, 0), 0.0
        self.step_times: deque[float] = deque(maxlen=_TIMED_CALLS)

    def carry_out(self) -> Outcome:
        job, data = self.job, self.data
        with self._timing("compile_s"):
            architecture = parse(job.architecture)
            self.recipe = recipe = job.recipe.overridden(architecture.learning)
            self.scaling = data.scaling(recipe.standardise).constants()
            self.learner = learner_for(
                architecture, self.trainer.task, recipe, self.trainer.backend, job.lent
            )
        with closing(self.learner):
            return self._test() if job.is_test else self._fit_folds()

    def _test(self) -> Outcome:
        test = self.data.test
        with self._timing("validate_s"):
            answers = self._logits(load_file(str(self.job.weights)), test).argmax(1)
        return replace(
            self._score(test, answers), confusion=inference.confusion(self.data.labels[test], answers)
        )

    def _splits(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The training and validation images of each fold."""
        data, recipe = self.data, self.recipe
        if recipe.folds > 1:
            return data.folds(recipe.folds)
        if recipe.train_on_val:
            return [(np.concatenate([data.train, data.val]), data.val[:0])]
        # A data set's own validation split can take longer to score than a candidate takes to train.
        whole = self.job.is_full or data.options.val_size
        return [(data.train, data.val if whole else _some(data.val, MOST_VAL))]

    def _fit_folds(self) -> Outcome:
        data, recipe = self.data, self.recipe
        with self._timing("compile_s"):
            plan = next(ordered_plans(data.train, data.shape, recipe.batch, recipe))
            blank = self._step(plan, np.ones(len(data.class_names)), 0, 0)
            self.learner.compile(self.trainer.feed, self.scaling, blank)
        folds = [self._fit(train, val) for train, val in self._splits()]
        if len(folds) == 1:
            return folds[0]
        means = {
            name: np.mean([getattr(fold, name) for fold in folds]) for name in ("fitness", "accuracy", "loss")
        }
        return replace(folds[0], **{name: float(mean) for name, mean in means.items()})  # type: ignore[arg-type]

    def _fit(self, train: np.ndarray, val: np.ndarray) -> Outcome:
        job = self.job
        with self._timing("train_s"):
            self.learner.start(job.seed, load_file(job.start) if job.start else None)
            position, loss = self._train(train, val)
            weights = self.learner.weights()
        with self._timing("validate_s"):
            outcome = (
                self._try_augmentations(weights, val) if job.augmentations else self._validate(weights, val)
            )
        steps = job.steps_before + position.step
        epochs = steps * self.recipe.batch / len(train)
        if file := job.weights or job.keep:
            write_atomically(Path(file), save(weights))
        curve = [*position.curve, [epochs, loss, outcome.accuracy]] if job.is_full else []
        return replace(
            outcome, loss=loss, steps=steps, epochs=epochs, curve=curve, step_s=median(self.step_times)
        )

    def _train(self, train: np.ndarray, val: np.ndarray) -> tuple[checkpoint.Position, float]:
        job, learner, at_once = self.job, self.learner, self.trainer.backend.steps_a_call
        saved = checkpoint.beside(job.weights) if job.weights else None
        position = checkpoint.restore(saved, learner) if saved and saved.exists() else checkpoint.Position()
        counts = np.bincount(self.data.labels[train], minlength=self.trainer.task.classes).clip(min=1)
        class_weights = counts.mean() / counts if self.data.imbalanced else np.ones(len(counts))
        plans = training_plans(
            train, self.data.shape, self.recipe, job.seed, job.steps_before + position.step
        )
        losses: deque[jax.Array] = deque(maxlen=math.ceil(_STEPS_FOR_LOSS / at_once))
        began = last_saved = now = time.monotonic()
        first_progress, scoring_s = position.progress, 0.0
        left_s = math.inf if job.hurry_s is None else self.started + job.hurry_s - began
        most_s = (job.most_s or math.inf) * (1 - first_progress)

        while True:
            numbers = range(position.step, max(min(position.step + at_once, job.steps), position.step + 1))
            steps = [self._step(next(plans), class_weights, number, position.progress) for number in numbers]
            losses.append(learner.advance(self.trainer.feed, self.scaling, steps))
            if len(losses) > 1:  # waiting for the call before keeps the clock honest, and a GPU busy
                _finite([losses[-2]], position.step)
            position.step += len(steps)
            before, now = now, time.monotonic()
            self.step_times.append((now - before) / len(steps))
            allowed_s = min(max(left_s - scoring_s, _LEAST_TRAINING_S), most_s)
            by_clock = first_progress + (1 - first_progress) * (now - began) / allowed_s
            position.progress = max(position.progress, position.step / job.steps, by_clock)
            self.progress = position.progress
            self.report(self.progress)
            self._check_time(now, len(steps))
            if position.progress >= 1:
                return position, _finite(list(losses), position.step)
            if saved and position.progress * _CURVE_POINTS >= len(position.curve) + 1:
                weights, some = learner.weights(), _some(val, _CURVE_IMAGES)
                asked = time.monotonic()
                seen = self._validate(weights, some)
                image_s = (time.monotonic() - asked) / max(len(some), learner.network.batch)
                scoring_s = _SCORING_MARGIN * image_s * (len(val) + len(self.data.test))
                epoch = position.step * self.recipe.batch / len(train)
                position.curve.append([epoch, _finite(list(losses), position.step), seen.accuracy])
            if saved and now - last_saved > CHECKPOINT_EVERY_S:
                checkpoint.store(saved, learner, position)
                last_saved = now

    def _step(self, plan: np.ndarray, class_weights: np.ndarray, number: int, progress: float) -> Step:
        labels, steps = self.data.labels[plan[INDEX]], self.job.steps
        rate = self.recipe.rate(max(progress, number / steps), steps)
        noise = self.learner.noise(self.job.seed, self.job.steps_before + number)
        return Step(plan, labels, class_weights[labels].astype(np.float32), np.float32(rate), noise)

    def _check_time(self, now: float, steps: int) -> None:
        self.steps_done += steps
        if self.steps_done <= _UNEVEN_STEPS:
            self.evened = now, self.steps_done
        since, steps_then = self.evened
        measured, left = self.steps_done - steps_then, self.job.steps * self.recipe.folds - self.steps_done
        needed = left * (now - since) / measured if measured >= _UNEVEN_STEPS else 0
        if left and self.job.limit_s is not None and now + needed > self.started + self.job.limit_s:
            raise _GiveUp("out_of_time", f"it could not finish in the {self.job.limit_s:.0f} s left for it")

    def _validate(self, weights: Arrays, val: np.ndarray) -> Outcome:
        return self._score(val, self._logits(weights, val).argmax(1)) if len(val) else Outcome("ok")

    def _try_augmentations(self, weights: Arrays, val: np.ndarray) -> Outcome:
        some = _some(val, _TOLERANCE_IMAGES)
        labels, plain = self.data.labels[some], self._logits(weights, some)
        harmless = [
            each
            for each in self.job.augmentations
            if tolerated(labels, plain, self._logits(weights, some, each))
        ]
        return replace(self._score(some, plain.argmax(1)), tolerated=harmless)

    def _logits(self, weights: Arrays, indices: np.ndarray, augmentation: str = "") -> np.ndarray:
        recipe = self.recipe.overridden(parse(augmentation).learning) if augmentation else None
        network, feed = self.learner.network, self.trainer.feed
        alive = partial(self.report, self.progress)  # or scoring many images would count as a hang
        logits = inference.logits(network, weights, feed, indices, self.scaling, recipe, alive)
        if not np.isfinite(logits).all():
            raise _GiveUp("diverged", "its outputs are not finite")
        return logits

    def _score(self, indices: np.ndarray, answers: np.ndarray) -> Outcome:
        labels = self.data.labels[indices]
        fitness = inference.accuracy(labels, answers, self.data.imbalanced)
        return Outcome("ok", fitness, inference.accuracy(labels, answers))

    @contextmanager
    def _timing(self, part: str) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            self.seconds[part] += time.monotonic() - began


def _some(indices: np.ndarray, about: int) -> np.ndarray:
    return indices[:: max(1, len(indices) // about)]


def _finite(losses: list[jax.Array], step: int) -> float:
    mean = float(np.mean(np.asarray(losses)))
    if not np.isfinite(mean):
        raise _GiveUp("diverged", f"the loss was not finite by step {step}")
    return mean
