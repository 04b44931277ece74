"""Chooses an ensemble from trained networks by greedy selection (Caruana et al., 2004)."""

import numpy as np

_ROUNDS = 16
_MOST_VALUES = 500_000  # of one network's logits, which bounds the time for data with many classes


def select(logits: np.ndarray, labels: np.ndarray, balanced: bool) -> np.ndarray:
    """Returns each network's share, given calibrated validation logits [networks, images, classes].

    The ensemble averages logits. It starts from the best few networks, and in each round adds the one that
    lowers the log loss most, even if it is a member already. Log loss tells networks apart on far fewer
    images than accuracy does. With `balanced`, all classes count alike.
    """
    sample = np.random.default_rng(0).permutation(len(labels))[: max(_MOST_VALUES // logits.shape[2], 200)]
    logits, labels = logits[:, sample], labels[sample]
    weights = 1 / np.bincount(labels)[labels] if balanced else None

    def loss(mean: np.ndarray) -> float:
        shifted = mean - mean.max(1, keepdims=True)
        losses = np.log(np.exp(shifted).sum(1)) - shifted[np.arange(len(labels)), labels]
        return float(np.average(losses, weights=weights))

    best_first = np.argsort([loss(own) for own in logits], kind="stable")[:_ROUNDS].tolist()
    starts = (best_first[:count] for count in range(1, len(best_first) + 1))
    best = chosen = min(starts, key=lambda start: loss(logits[start].mean(0)))
    total = logits[chosen].sum(0)
    least = loss(total / len(chosen))
    while len(chosen) < _ROUNDS:
        losses = [loss((total + own) / (len(chosen) + 1)) for own in logits]
        chosen = [*chosen, int(np.argmin(losses))]
        total += logits[chosen[-1]]
        if min(losses) < least - 1e-6:
            best, least = chosen, min(losses)
    return np.bincount(best, minlength=len(logits)) / len(best)
