"""A Gaussian process that predicts scores, and the improvement that it expects of a candidate."""

import numpy as np
import scipy

# Variances, relative to that of the kernel's Matérn term. They are fixed: a few dozen results are too few
# to fit them.
_TREND = 0.65
_OFFSET = 1.0
_NOISE = 0.1


class Posterior:
    """Predicts the scores of a pool of candidates from the known results.

    Points are rows of features, centred, and scaled so that two random networks lie about 1 apart. A running
    trial is believed to score as predicted, which moves no mean and leaves less to learn near it.
    """

    def __init__(self, known: np.ndarray, scores: np.ndarray, running: np.ndarray, pool: np.ndarray) -> None:
        observed, count = np.vstack([known, running]), len(known)
        covariance = _kernel(observed, observed)
        whiten = np.linalg.inv(np.linalg.cholesky(covariance + _NOISE * np.eye(len(observed))))
        weights = whiten[:count, :count] @ scores
        self._pool = pool
        self._explained = whiten @ _kernel(observed, pool)
        self._variance = 1 + _OFFSET + _TREND * (pool**2).sum(1) - (self._explained**2).sum(0)
        self._amplitude = (weights @ weights + 1) / (count + 1)
        self.mean = weights @ self._explained[:count]
        self.running_mean = weights @ whiten[:count, :count] @ covariance[:count, count:]

    def improvement(self, bars: np.ndarray) -> np.ndarray:
        """Returns the expected improvement [candidates, bars] over each score in `bars`."""
        deviation = np.sqrt(self._amplitude * np.maximum(self._variance, 1e-9))[:, None]
        lead = (self.mean[:, None] - bars) / deviation
        return deviation * (lead * scipy.special.ndtr(lead) + np.exp(-(lead**2) / 2) / np.sqrt(2 * np.pi))

    def start(self, index: int) -> None:
        """Counts this candidate as running."""
        prior = _kernel(self._pool[[index]], self._pool)[0]
        row = (prior - self._explained[:, index] @ self._explained) / np.sqrt(self._variance[index] + _NOISE)
        self._explained = np.vstack([self._explained, row])
        self._variance -= row**2


def _kernel(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the covariances of two sets of points: a Matérn 3/2 kernel, a linear one and a constant.

    The linear term carries what a change did to one network over to the others.
    """
    products = first @ second.T
    squares = (first**2).sum(1)[:, None] + (second**2).sum(1) - 2 * products
    distances = np.sqrt(3 * np.maximum(squares, 0))
    return (1 + distances) * np.exp(-distances) + _TREND * products + _OFFSET
