"""The interval of a paired difference, over both seeds and images."""

import numpy as np
from scipy import stats

from keras_heads.types import Array


def paired_interval(differences: Array, level: float = 0.95) -> tuple[float, float]:
    """Return the interval of the mean of `differences`, shaped (seeds, images).

    Other seeds and other images would each give another mean. An interval over seeds alone would
    have no width for a solved head, and so call any lucky image a gain. This is the two-way
    random-effects variance, with Satterthwaite's degrees of freedom.
    """
    seeds, images = differences.shape
    if min(seeds, images) < 2:
        return -1.0, 1.0
    mean, by_seed, by_image = differences.mean(), differences.mean(axis=1), differences.mean(axis=0)
    residuals = differences - by_seed[:, None] - by_image + mean
    shared = np.square(residuals).sum() / ((seeds - 1) * (images - 1)) / differences.size
    of_seeds, of_images = by_seed.var(ddof=1) / seeds, by_image.var(ddof=1) / images
    variance = max(of_seeds + of_images - shared, of_seeds, of_images)
    if variance == 0:
        return float(mean), float(mean)
    freedom = variance**2 / (of_seeds**2 / (seeds - 1) + of_images**2 / (images - 1))
    half = stats.t.ppf((1 + level) / 2, freedom) * np.sqrt(variance)
    return float(mean - half), float(mean + half)
