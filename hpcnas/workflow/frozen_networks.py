"""Has the workers compute backbones' frozen features once, and fit heads to them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, count
from statistics import median

import numpy as np
from safetensors.numpy import save

from hpcnas.architecture import Architecture
from hpcnas.atomic import write_atomically
from hpcnas.engine.phase import Assignment, FixedJobs
from hpcnas.pretrained import slices
from hpcnas.pretrained.jobs import FeatureJob, FinalHeadJob, HeadJob
from hpcnas.pretrained.planning import RacePolicy
from hpcnas.pretrained.space import BackboneSpace
from hpcnas.runs.events import Trial
from hpcnas.training.job import Job, Purpose
from hpcnas.workflow.opening import OpenRun

# The rungs of a backbone's trials.
SCREENED, RANKED, TUNED = range(3)
_OWN_FILE = "?"  # a job's `save_to`, until it has the number that its file is named after
_WHOLE_BATCHES = 16  # images; a slice holds a multiple of them, since a batch costs as much if it is not full


class _Slices(FixedJobs):
    """Leaves out the slices that may be missing, once their deadline has passed."""

    def ask(self, count: int, now: float) -> list[Assignment]:
        self._left = [job for job in self._left if now < (job.job.deadline_s or math.inf)]
        return super().ask(count, now)


class FrozenNetworks:
    """Each step does only what the journal and the run's folder do not hold yet."""

    def __init__(self, opened: OpenRun, spaces: list[BackboneSpace], seed: int, policy: RacePolicy) -> None:
        self._coordinator, self._run, self._data = opened.coordinator, opened.coordinator.run, opened.data
        self._recipe, self._seed, self._policy = replace(opened.recipe, folds=1), seed, policy
        self._spaces = spaces
        shuffled = np.random.default_rng(seed).permutation(self._data.train)
        # An earlier model shows its worth only on images that it has not seen, so those come first.
        self._train = shuffled[np.argsort(self._data.seen[shuffled], kind="stable")][: policy.most_frozen]

    def sample(self, networks: dict[BackboneSpace, Architecture], seconds: float | None) -> None:
        """Gives each backbone the same time for the features of as many training images as it can."""
        policy, devices = self._policy, self._coordinator.devices
        left = {space: str(network) for space, network in networks.items() if not self._files(space, network)}
        images = self._train[: policy.most_screened if seconds else policy.screened_without_clock]
        if self._data.seen[images].all():
            images = np.concatenate([self._data.val, images])[: len(images)]
        shares = min(max(devices // len(networks), 1), math.ceil(len(images) / policy.least_screened))
        least = policy.least_screened // shares
        max_s = seconds / math.ceil(len(networks) / devices) if seconds else math.inf
        jobs = (
            replace(self._feature_job(space, text, images[share::shares], least), max_s=max_s)
            for space, text in left.items()
            for share in range(shares)
        )
        self.carry_out(jobs, SCREENED)

    def complete(self, space: BackboneSpace, text: str, image_s: float, until_s: float | None) -> None:
        """Computes the features that are missing. After `until_s` it adds no more training images."""
        data, devices = self._data, self._coordinator.devices
        held, first = slices.images_in(self._files(space, text)), self._policy.screened_without_clock
        needed = np.concatenate([self._train[:first], data.val, data.test])
        jobs = []
        for images, deadline_s in ((needed, None), (self._train[first:], until_s)):
            images = images[~np.isin(images, held)]
            rounds = math.ceil(len(images) * image_s / self._policy.slice_s / devices)
            ends = np.linspace(0, len(images), rounds * devices + 1)[1:-1] // _WHOLE_BATCHES * _WHOLE_BATCHES
            parts = np.split(images, ends.astype(int))
            jobs += [
                replace(self._feature_job(space, text, part, 1), deadline_s=deadline_s)
                for part in parts
                if len(part)
            ]
        self.carry_out(jobs, RANKED)

    def image_s(self, space: BackboneSpace, text: object) -> float:
        """Returns one device's measured time for an image."""
        return median(trial.usual_step_s for trial in self.trials("features", space, [text]))

    def heads(self, features: dict[BackboneSpace, str], rung: int) -> dict[BackboneSpace, list[Trial]]:
        """Cross-validates the heads on each backbone's features, and lists them with the best first."""
        with_fourier = rung == RANKED and self._policy.tries_fourier(len(self._train))
        jobs = [
            (space, self._head_job(HeadJob, space, own, str(head), with_val=rung == SCREENED))
            for space, own in features.items()
            for head in space.heads(own, with_fourier)
            if self._files(space, own)
        ]
        self.carry_out((job for space, job in jobs if not self._trials_of(space, job, rung)), rung)
        found = defaultdict(list)
        for space, job in jobs:
            for trial in self._trials_of(space, job, rung):
                found[space].append(trial)
        return {space: sorted(own, key=lambda head: head.loss or 0) for space, own in found.items()}

    def finalise(self, space: BackboneSpace, features: str, text: str) -> None:
        """Makes a frozen network one of the run's full trainings."""
        job = self._head_job(FinalHeadJob, space, features, text, save_to=_OWN_FILE)
        if not any(map(self._run.has_weights_of, self._trials_of(space, job))):
            self.carry_out([job], 0)

    def is_saved(self, space: BackboneSpace, features: str) -> bool:
        """Says whether an earlier budget's winner is a head on these features of all the training images."""
        saved = self._run.saved_winner()
        return any(
            final is saved and final.steps >= len(self._train)
            for final in self.trials("final", space, space.heads(features, with_fourier=True))
        )

    def start_for(self, space: BackboneSpace, features: str, text: str) -> str:
        """Returns the file of a frozen network with a fitted head, from which fine-tuning starts."""
        for attempt in range(2):
            for trial in self.trials("pretrained", space, [text], TUNED):
                if (file := self._run.weights_of(trial.trial, "pretrained")).exists():
                    return str(file)
            if not attempt and self._files(space, features):
                self.carry_out([self._head_job(HeadJob, space, features, text, save_to=_OWN_FILE)], TUNED)
        return self.weights(space)  # with a new head

    def trials(
        self, purpose: Purpose, space: BackboneSpace, networks: Iterable[object], rung: int | None = None
    ) -> list[Trial]:
        """Returns the successful trials of these networks."""
        texts = set(map(str, networks))
        return [
            trial
            for trial in self._run.history.succeeded(purpose)
            if trial.pretrained == space.name and trial.architecture in texts and rung in (None, trial.rung)
        ]

    def carry_out(self, jobs: Iterable[Job], rung: int) -> None:
        """Numbers jobs of one purpose, names their files, and runs them."""
        assignments, numbers = [], None
        for job in jobs:
            numbers = numbers or self._numbers(job.purpose)
            number = next(numbers)
            if getattr(job, "save_to", None) == _OWN_FILE:
                job = replace(job, save_to=str(self._run.weights_of(number, job.purpose)))  # type: ignore[call-arg]
            assignments.append(
                Assignment(number, job, rung, role="finalist" if job.purpose == "final" else None)
            )
        if assignments:
            self._coordinator.carry_out(_Slices(assignments, {}))

    def _trials_of(self, space: BackboneSpace, job: HeadJob, rung: int | None = None) -> list[Trial]:
        """Returns the trials that did this job. An earlier budget's may have had fewer images."""
        trials = self.trials(job.purpose, space, [job.architecture], rung)
        return [trial for trial in trials if trial.steps >= len(job.images)]

    def _numbers(self, purpose: Purpose) -> Iterator[int]:
        """Yields the numbers of the jobs that a kill has interrupted, and then new ones."""
        history = self._run.history
        planned = {entry.trial for entry in history.finalists} if purpose == "final" else set()
        return chain(sorted(history.running(purpose).keys() - planned), count(history.next_number(purpose)))

    def _files(self, space: BackboneSpace, features: object) -> tuple[str, ...]:
        trials = self.trials("features", space, [features])
        files = (self._run.weights_of(trial.trial, "features") for trial in trials)
        return tuple(str(file) for file in files if file.exists())

    def weights(self, space: BackboneSpace) -> str:
        """Returns the file from which workers read the backbone, and writes it if need be."""
        file = self._run.weights_of(self._spaces.index(space), "backbone")
        if not file.exists():
            scaling = self._data.scaling(self._recipe.standardise)
            write_atomically(file, save(space.backbone.weights_for(scaling)))
        return str(file)

    def _feature_job(self, space: BackboneSpace, text: str, images: np.ndarray, least: int) -> FeatureJob:
        name, weights = space.name, self.weights(space)
        return FeatureJob(
            text,
            self._recipe,
            pretrained=name,
            weights=weights,
            images=images,
            least=least,
            save_to=_OWN_FILE,
        )

    def _head_job(
        self,
        kind: type[HeadJob],
        space: BackboneSpace,
        features: str,
        text: str,
        with_val: bool = False,
        save_to: str | None = None,
    ) -> HeadJob:
        files, data = self._files(space, features), self._data
        allowed = np.union1d(data.train, data.val) if with_val and data.seen[data.train].all() else data.train
        images = np.intersect1d(slices.images_in(files), allowed)
        return kind(
            text,
            self._recipe,
            seed=self._seed,
            pretrained=space.name,
            weights=self.weights(space),
            slices=files,
            images=images,
            save_to=save_to,
        )
