"""Temperature scaling (Guo et al. 2017)."""

import numpy as np
from scipy import optimize, special

from keras_heads.types import Array


def fit_temperature(logits: Array, targets: Array, weights: Array | None = None) -> tuple[float, float]:
    """Return the temperature with the least cross-entropy, and that cross-entropy.

    One sample's worth of doubt is spread over the targets, as in Platt (1999). Without it, data
    with no mistake would drive the temperature to zero and every probability to 0 or 1.
    """
    logits = logits.astype("float64")
    doubt = 1 / (len(logits) + 2)
    targets = targets * (1 - doubt) + (1 - targets) * doubt / (targets.shape[1] - 1)

    def cross_entropy(log_temperature: float) -> float:
        log_probabilities = special.log_softmax(logits / np.exp(log_temperature), axis=1)
        return float(np.average(-(targets * log_probabilities).sum(axis=1), weights=weights))

    best = optimize.minimize_scalar(cross_entropy, bounds=(-9, 9), method="bounded")
    return float(np.exp(best.x)), float(best.fun)
