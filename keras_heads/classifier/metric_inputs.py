"""Gives each stock metric the labels and probabilities in the form that it was written for."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import keras
from keras import ops

from keras_heads.types import Tensor

THRESHOLDED = ("Binary", "AUC", "Precision", "Recall", "True", "False", "Sensitivity", "Specificity")


@contextlib.contextmanager
def adapted(metrics: Sequence[keras.Metric], targets: Tensor, probabilities: Tensor, units: int) -> Iterator[None]:
    """Within the block, each stock metric reads `targets` and `probabilities`, both `(n, classes)`.

    Keras hands all metrics the same pair, but `AUC` wants one column and `SparseCategoricalAccuracy` two.
    """
    with contextlib.ExitStack() as stack:
        for metric in metrics:
            if getattr(metric, "from_logits", False) or getattr(metric, "_from_logits", False):
                raise ValueError(f"Metrics are given probabilities: remove `from_logits=True` from {metric.name!r}.")
            pair = _pair(metric, targets, probabilities, units)
            if pair is not None:

                def update(
                    *_: Any, sample_weight: Any = None, call: Any = metric.update_state, pair: Any = pair
                ) -> None:
                    call(*pair, sample_weight=sample_weight)

                vars(metric)["update_state"] = update
                stack.callback(vars(metric).pop, "update_state")
        yield


def _pair(metric: keras.Metric, targets: Tensor, probabilities: Tensor, units: int) -> tuple[Tensor, Tensor] | None:
    if not type(metric).__module__.startswith("keras."):
        return None
    name = type(metric).__name__
    if name.startswith("Sparse"):
        return ops.argmax(targets, axis=-1), probabilities
    per_class = any(getattr(metric, key, None) is not None for key in ("class_id", "top_k", "num_labels"))
    thresholded = name.startswith(THRESHOLDED)
    if targets.shape[-1] == 2 and (thresholded and (units == 1 or not per_class)):
        return targets[:, 1:], probabilities[:, 1:]
    if name in ("F1Score", "FBetaScore"):
        return (targets[:, 1:], probabilities[:, 1:]) if units == 1 and metric.threshold else (targets, probabilities)
    return (targets, probabilities) if thresholded or "Categorical" in name else None
