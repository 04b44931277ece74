"""Scores a network's weights on some of a data set's images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hpcnas.architecture import parse
from hpcnas.data import Dataset
from hpcnas.data.splits import MOST_VAL
from hpcnas.training import inference, kept_arrays, metrics
from hpcnas.training.batches import Feed, ordered_plans
from hpcnas.training.failures import TrainingFailed
from hpcnas.training.job import Outcome
from hpcnas.training.learners import Arrays, Learner
from hpcnas.training.metric_names import Metric, Precision
from hpcnas.training.recipes import Recipe
from hpcnas.training.tolerance import MOST_DOUBTFUL, judge

_LEAST_JUDGED = 1000  # images
_JUDGED_A_CLASS = 10
# In standard errors. It is small, since the two sets of weights make mostly the same mistakes.
_AVERAGES_LEAD = 0.5


@dataclass(frozen=True)
class Scorer:
    data: Dataset
    feed: Feed
    scaling: np.ndarray
    learner: Learner
    recipe: Recipe
    show_life: Callable[[], object]  # called after each batch, or scoring many images would count as a hang

    def validate(
        self,
        weights: Arrays,
        indices: np.ndarray,
        leaked: np.ndarray | None = None,
        beside: str | None = None,
        averaged: Arrays | None = None,
    ) -> Outcome:
        """Scores these images and, if some of them are `leaked`, the others apart.

        If `beside` names a file of weights, their logits are saved next to it. The outcome is that of the
        `averaged` weights instead, and says so, if they lead by a small margin.
        """
        if not len(indices):
            return Outcome("ok")
        logits = self._logits(weights, indices)
        outcome = self._score(indices, logits, leaked)
        if averaged:
            rival_logits = self._logits(averaged, indices)
            rival = self._score(indices, rival_logits, leaked)
            precision = Precision.of(self.recipe.metric, np.bincount(self.data.labels[indices]))
            if precision.is_ahead(rival.fitness or 0, outcome.fitness or 0, _AVERAGES_LEAD):
                logits, outcome = rival_logits, replace(rival, averaged=True)
        if beside:
            kept_arrays.store(beside, "val", logits)
        return outcome

    def test(
        self, weights: Arrays, beside: str | None = None, layout: str = "NHWC", temperature: float = 1
    ) -> Outcome:
        """Scores the test images, with their confusion matrix.

        If `beside` names a file of weights, the arrays that calibration and the report need are saved next
        to it. `layout` is that of the feed's batches.
        """
        test = self.data.test
        known = kept_arrays.read(beside, "frozen") if beside else None
        logits = self._logits(weights, test) if known is None else known
        if beside:
            kept_arrays.store(beside, "test", logits)
            kept_arrays.store(beside, "examples", self._examples(layout))
            if kept_arrays.read(beside, "val") is None:  # as with a candidate that is saved as it is
                self.validate(weights, self.data.val, beside=beside)
        confusion = metrics.confusion(self.data.labels[test], logits)
        return replace(self._score(test, logits / temperature, self.data.leaked_test), confusion=confusion)

    def try_augmentations(self, weights: Arrays, augmentations: Sequence[str], thorough: bool) -> Outcome:
        """Scores a sample of the validation images, and judges each augmentation on it.

        If `thorough`, training images fill up a sample that is too small: once augmented, they are new too.
        """
        data = self.data
        wanted = min(max(_LEAST_JUDGED, thorough * _JUDGED_A_CLASS * len(data.class_names)), MOST_VAL)
        draw = self._sample_evenly if augmentations and self.recipe.metric != "accuracy" else data.sample
        sample = held_out = draw(data.val, wanted)
        further = wanted - len(held_out)
        if self._misses_classes(held_out):
            further = max(further, _JUDGED_A_CLASS * len(data.class_names))
        if thorough and further > 0:
            sample = np.concatenate([held_out, draw(data.train, further)])
        labels, plain = data.labels[sample], self._logits(weights, held_out)
        judged = {text: judge(labels, plain, self._logits(weights, sample, text)) for text in augmentations}
        can_vouch = not self._misses_classes(sample)
        tolerated = [text for text in judged if judged[text] == "tolerated" and can_vouch]
        undecided = [text for text in judged if judged[text] != "harmful" and text not in tolerated]
        return replace(self._score(held_out, plain), tolerated=tuple(tolerated), undecided=tuple(undecided))

    def _sample_evenly(self, indices: np.ndarray, size: int) -> np.ndarray:
        """Returns a sorted sample with as many images of each class, as far as the classes have them."""
        shuffled = np.random.default_rng(0).permutation(indices)
        by_class = shuffled[np.argsort(self.data.labels[shuffled], kind="stable")]
        labels = self.data.labels[by_class]
        place_in_class = np.arange(len(labels)) - labels.searchsorted(labels)
        return np.sort(by_class[np.argsort(place_in_class, kind="stable")[:size]])

    def _misses_classes(self, sample: np.ndarray) -> bool:
        """Says whether the metric counts classes alike, and many have too few images here to be judged."""
        counts = np.bincount(self.data.labels[sample], minlength=len(self.data.class_names))
        return self.recipe.metric != "accuracy" and bool(np.mean(counts < 2) > MOST_DOUBTFUL)

    def _examples(self, layout: str) -> np.ndarray:
        """Returns some training images [images, height, width, channels] as the network gets them."""
        indices = kept_arrays.example_indices(self.data.train)
        plans = ordered_plans(indices, self.feed.shape, self.recipe.batch, self.recipe)
        batches = (np.asarray(self.feed.batch(plan, self.scaling), np.float32) for plan in plans)
        order = [layout.index(axis) for axis in "NHWC"]
        return np.concatenate([batch.transpose(order) for batch in batches])[: len(indices)]

    def _logits(self, weights: Arrays, indices: np.ndarray, augmentation: str = "") -> np.ndarray:
        recipe = (
            self.recipe.augmented_only_by(parse(augmentation).learning).zoomed(self.feed.zoom)
            if augmentation
            else None
        )
        given = self.learner.network, weights, self.feed, indices, self.scaling, recipe, self.show_life
        views = [inference.logits(*given, flipped=bool(view)) for view in range(self.recipe.tta)]
        logits = np.mean(views, axis=0)
        if not np.isfinite(logits).all():
            raise TrainingFailed("diverged", "its outputs are not finite")
        return logits

    def _score(self, indices: np.ndarray, logits: np.ndarray, leaked: np.ndarray | None = None) -> Outcome:
        return score(self.data, self.recipe.metric, indices, logits, leaked)


def score(
    data: Dataset, metric: Metric, indices: np.ndarray, logits: np.ndarray, leaked: np.ndarray | None = None
) -> Outcome:
    """Scores the logits of these images and, if some of them are `leaked`, those of the others apart."""
    labels = data.labels[indices]
    outcome = Outcome("ok", metrics.score(metric, labels, logits), metrics.score("accuracy", labels, logits))
    if leaked is None or (clean := ~np.isin(indices, leaked)).all():
        return outcome
    rest = score(data, metric, indices[clean], logits[clean]) if clean.any() else Outcome("ok")
    return replace(
        outcome,
        leaked=int((~clean).sum()),
        fitness_without_leaks=rest.fitness,
        accuracy_without_leaks=rest.accuracy,
    )
