"""How good predictions are, as numbers and as sentences."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_heads.types import Array

HELD_OUT = ("validation", "test")


def top_k(probabilities: Array, labels: Array, k: int) -> float:
    """Return how often the true class is among the k likeliest."""
    return float((np.argsort(-probabilities, axis=1, kind="stable")[:, :k] == labels[:, None]).any(axis=1).mean())


def scores(probabilities: Array, labels: Array) -> dict[str, Any]:
    """Return the accuracy with its 95% Wilson interval, the top-5 accuracy and the cross-entropy."""
    from scipy import stats  # slow to import, and `predict` needs none of it

    true = probabilities[np.arange(len(labels)), labels]
    right = int((probabilities.argmax(axis=1) == labels).sum())
    interval = stats.binomtest(right, len(labels)).proportion_ci(method="wilson")
    return {
        "accuracy": right / len(labels),
        "accuracy_interval": [float(interval.low), float(interval.high)],
        "top_5_accuracy": top_k(probabilities, labels, 5),
        "cross_entropy": float(-np.log(np.maximum(true, 1e-12)).mean()),
    }


def accuracy_lines(by_split: Mapping[str, Any]) -> list[str]:
    """Return a sentence for the `scores` of each held-out split that has some."""
    return [
        "{} accuracy {:.2%} (95% interval {:.1%} to {:.1%})".format(name, s["accuracy"], *s["accuracy_interval"])
        for name in HELD_OUT
        if (s := by_split.get(name))
    ]
