"""Temperature scaling (Guo et al., 2017): one divisor of the logits makes confidence match accuracy."""

import numpy as np

# The prior on the temperature's logarithm is Student's t, whose heavy tails let many images overrule it.
# Its centre and scale are those of short trainings on four data sets, measured on their validation images.
_CENTRE_WITH_SMOOTHING = -0.3  # label smoothing leaves a network less sure than it should be
_SCALE = 0.2
_FREEDOM = 4
_WIDEST = 5.0
_MOST_VALUES = 1_000_000  # of the logits, which bounds the time for data with many classes


def fit_temperature(logits: np.ndarray, labels: np.ndarray, smoothed: bool) -> float:
    """Returns the temperature for logits [images, classes] of images that the network was not trained on.

    It minimises the log loss of the confidence, taken as the probability that the answer is right. A prior
    keeps a few images, which may all be right by luck, from making the network certain. `smoothed` says
    whether it was trained with label smoothing.
    """
    from scipy.optimize import minimize_scalar

    sample = np.random.default_rng(0).permutation(len(labels))[: max(_MOST_VALUES // logits.shape[1], 2000)]
    logits, labels = logits[sample], labels[sample]
    is_right = logits.argmax(1) == labels
    others = np.sort(logits)
    others = others[:, :-1] - others[:, -1:]  # how far each other class lies behind the answer
    runner_up = others[:, -1:]

    def loss(log_temperature: float) -> float:
        sharpness = np.float32(np.exp(-log_temperature))
        log_odds_against = sharpness * runner_up[:, 0] + np.log(
            np.exp(sharpness * (others - runner_up)).sum(1)
        )
        surprise = np.logaddexp(0, np.where(is_right, log_odds_against, -log_odds_against), dtype=float).sum()
        distance = (log_temperature - smoothed * _CENTRE_WITH_SMOOTHING) / _SCALE
        return surprise + (_FREEDOM + 1) / 2 * np.log1p(distance**2 / _FREEDOM)

    return float(np.exp(minimize_scalar(loss, bounds=(-_WIDEST, _WIDEST), options={"xatol": 1e-3}).x))


def with_temperature(weights: dict[str, np.ndarray], temperature: float) -> dict[str, np.ndarray]:
    """Returns a network's weights with its logits divided by the temperature."""
    return weights | {
        name: weights[name] / np.float32(temperature) for name in ("output.kernel", "output.bias")
    }
