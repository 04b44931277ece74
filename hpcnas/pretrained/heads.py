"""Fits an output layer to frozen features by ridge regression on one-hot labels.

On such features it is as accurate as logistic regression, and its cross-validation has a closed form.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, special

from hpcnas.architecture.blocks.fourier import COMPONENTS
from hpcnas.data.splits import FEWEST_UNSEEN

PENALTIES = tuple(0.01 * 2.5**step for step in range(8))  # for features whose mean squared norm is 1
_MOST_GAIN = 200.0
_ROUNDING = 1e-4  # of a feature's value; a smaller deviation is taken for none
_GAMMA = 0.7  # of the kernel exp(-gamma * distance^2), on such features; measured: 0.5 to 1 are alike


class Examples(NamedTuple):
    features: np.ndarray  # [images, features]
    labels: np.ndarray
    weights: np.ndarray  # how much each image counts
    classes: int
    widths: Sequence[int]  # of the runs of features that are on one scale

    def standardised(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns centred features in which each run counts by its width, and their mean and factors."""
        mean = np.float32(self.weights / self.weights.sum()) @ self.features
        centred = self.features - mean
        variances, squares = (
            np.add.reduceat(own, np.cumsum(self.widths) - self.widths) / self.widths
            for own in (np.einsum("ij,ij->j", centred, centred) / len(centred), mean**2)
        )
        # A constant run, such as the stem's class token, would have its rounding errors scaled up.
        variances[variances <= _ROUNDING**2 * squares] = np.inf
        factors = np.repeat((len(mean) * variances) ** -0.5, self.widths)
        centred *= np.float32(factors)
        return centred, mean, factors

    def targets(self) -> np.ndarray:
        return np.float32(self.labels[:, None] == np.arange(self.classes))


class FourierWeights(NamedTuple):
    """The weights of a backbone's `FourierFeatures`."""

    projection: np.ndarray
    frequencies: np.ndarray
    phases: np.ndarray

    def apply(self, features: np.ndarray) -> np.ndarray:
        return np.cos(features @ self.projection @ self.frequencies + self.phases)


def draw_fourier(examples: Examples, units: int, seed: int) -> FourierWeights:
    """Returns features whose products approximate a Gaussian kernel on the examples' principal components.

    Orthogonal frequencies (Yu et al., 2016), each with a cosine and a sine, leave the least noise.
    """
    from sklearn.utils.extmath import randomized_svd

    x, mean, factors = examples.standardised()
    axes = randomized_svd(x, COMPONENTS, n_iter=2, random_state=seed)[2]
    projection = np.pad(factors[:, None] * axes.T, [(0, 0), (0, COMPONENTS - len(axes))])
    shape = math.ceil(units / 2 / COMPONENTS), COMPONENTS, COMPONENTS
    rotations = np.linalg.qr(np.random.default_rng(seed).normal(size=shape)).Q
    frequencies = math.sqrt(2 * _GAMMA * COMPONENTS) * np.hstack([*rotations]).repeat(2, axis=1)[:, :units]
    phases = np.resize([0, np.pi / 2], units) - mean @ projection @ frequencies
    return FourierWeights(
        *(np.ascontiguousarray(own, np.float32) for own in (projection, frequencies, phases))
    )


class Validation(NamedTuple):
    """The best penalty, and what it gives on images that were held out."""

    penalty: float
    gain: float  # the factor that makes logits of the regression's outputs
    loss: float
    logits: np.ndarray
    scored: np.ndarray  # a mask of the images that the logits are of


def cross_validate(examples: Examples, groups: np.ndarray, seen: np.ndarray) -> Validation:
    """Leaves out one group of images at a time, and chooses the penalty with the least cross-entropy.

    Images that the backbone has `seen` in its own training are not scored, if enough others are there.
    """
    if np.unique_counts(groups).counts.max() > len(groups) / 2:  # too little would be left to learn from
        groups = np.arange(len(groups))
    scored = ~seen if np.sum(~seen) >= FEWEST_UNSEEN else np.ones(len(seen), bool)
    labels, weights = examples.labels[scored], examples.weights[scored]

    def calibrated(penalty: float, outputs: np.ndarray) -> Validation:
        def loss(gain: float) -> float:
            chances = special.log_softmax(gain * outputs, axis=1)[np.arange(len(labels)), labels]
            return -float(np.average(chances, weights=weights))

        best = optimize.minimize_scalar(loss, bounds=(1, _MOST_GAIN), options={"xatol": 0.1})
        return Validation(penalty, float(best.x), float(best.fun), best.x * outputs, scored)

    tried = (calibrated(penalty, outputs[scored]) for penalty, outputs in held_out(examples, groups))
    return min(tried, key=lambda validation: validation.loss)


def held_out(examples: Examples, groups: np.ndarray) -> Iterator[tuple[float, np.ndarray]]:
    """Yields each penalty with every image's outputs from the regression that was fitted without its group.

    With the hat matrix H = Z Z', a group g has the held-out residuals (I - H_gg)^-1 (y - H y)_g.
    """
    roots, targets = np.sqrt(np.float32(examples.weights))[:, None], examples.targets()
    x = examples.standardised()[0] * roots
    is_wide = len(x) < x.shape[1]
    variances, axes = linalg.eigh(x @ x.T if is_wide else x.T @ x, driver="evd")
    variances = variances.clip(min=0)
    components = axes * np.sqrt(variances) if is_wide else x @ axes
    order = np.argsort(groups, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    for penalty in PENALTIES:
        z = np.hstack([components / np.sqrt(variances + penalty), roots / linalg.norm(roots)])
        residuals = roots * targets - z @ (z.T @ (roots * targets))
        left_out = residuals / (1 - np.einsum("ij,ij->i", z, z))[:, None].clip(min=1e-6)
        for own in (own for own in members if len(own) > 1):
            left_out[own] = linalg.solve((1 + 1e-6) * np.eye(len(own)) - z[own] @ z[own].T, residuals[own])
        yield penalty, targets - left_out / roots


def fit(examples: Examples, penalty: float, gain: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns the kernel and the bias of an output layer that takes the features as they are."""
    roots, targets = np.sqrt(np.float32(examples.weights))[:, None], examples.targets()
    x, mean, factors = examples.standardised()
    x *= roots
    shares = np.average(targets, axis=0, weights=examples.weights)
    y, is_wide = np.float32(roots * (targets - shares)), len(x) < x.shape[1]
    gram = x @ x.T if is_wide else x.T @ x
    gram[np.diag_indices_from(gram)] += penalty
    cholesky = linalg.cho_factor(gram, overwrite_a=True)
    kernel = x.T @ linalg.cho_solve(cholesky, y) if is_wide else linalg.cho_solve(cholesky, x.T @ y)
    kernel = factors[:, None] * kernel
    return np.ascontiguousarray(gain * kernel, np.float32), np.float32(gain * (shares - mean @ kernel))
