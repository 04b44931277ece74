"""Temperature scaling (Guo et al., 2017): one divisor of the logits makes confidence match accuracy."""

import numpy as np

_WIDEST = 4.0  # the logarithm of the largest temperature
_PRIOR_SPREAD = 0.5  # of that logarithm


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """Returns the temperature for logits [images, classes] of images that the network was not trained on."""
    logits = logits - logits.max(1, keepdims=True)
    own = logits[np.arange(len(labels)), labels].sum(dtype=float)
    low, high = -_WIDEST, _WIDEST
    for _ in range(16):
        middle = (low + high) / 2
        odds = np.exp(logits * np.float32(np.exp(-middle)))
        expected = (np.vecdot(odds, logits) / odds.sum(1)).sum(dtype=float)
        slope = (own - expected) * np.exp(-middle) + middle / _PRIOR_SPREAD**2
        low, high = (low, middle) if slope > 0 else (middle, high)
    return float(np.exp((low + high) / 2))


def with_temperature(weights: dict[str, np.ndarray], temperature: float) -> dict[str, np.ndarray]:
    """Returns a network's weights with its logits divided by the temperature."""
    return weights | {
        name: weights[name] / np.float32(temperature) for name in ("output.kernel", "output.bias")
    }
