"""The L2-SVM loss."""

from typing import Any

import keras
from keras import ops

from keras_heads.losses.targets import to_targets, two_sided
from keras_heads.types import Tensor

FORMS = ("one_vs_rest", "pairwise")


def one_vs_rest_hinge(targets: Tensor, scores: Tensor) -> Tensor:
    """Return `Σ_c [1 − t_c·f_c]₊²` for each sample, where t is +1 for its class and −1 for the rest."""
    signs = 2 * targets[:, -scores.shape[-1] :] - 1  # one unit speaks for the second class
    return ops.sum(ops.square(ops.relu(1 - signs * scores)), axis=-1)


def pairwise_hinge(targets: Tensor, scores: Tensor) -> Tensor:
    """Return `Σ_{k≠y} [1 − (f_y − f_k)]₊²` for each sample."""
    scores = two_sided(scores)
    true_score = ops.sum(targets * scores, axis=-1, keepdims=True)
    return ops.sum((1 - targets) * ops.square(ops.relu(1 - (true_score - scores))), axis=-1)


@keras.saving.register_keras_serializable("keras_heads")
class SquaredHinge(keras.losses.Loss):
    """The squared hinge, summed over classes, for integer or one-hot labels.

    It needs only scores, so it also works in a plain model that ends in a linear `Dense`.

    Args:
        form: `"one_vs_rest"`, `Σ_c [1 − t_c·f_c]₊²`, or `"pairwise"`, `Σ_{k≠y} [1 − (f_y − f_k)]₊²`,
            the form in Lee et al. (2015).
    """

    def __init__(self, form: str = "one_vs_rest", **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        if form not in FORMS:
            raise ValueError(f"`form` must be one of {', '.join(FORMS)}. Received: form={form!r}")
        self.form = form

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        hinge = pairwise_hinge if self.form == "pairwise" else one_vs_rest_hinge
        targets = to_targets(y_true, max(y_pred.shape[-1], 2))
        # In a plain model nothing else would show a label that is no class.
        return ops.where(ops.max(targets, axis=-1) > 0, hinge(targets, y_pred), float("nan"))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "form": self.form}
