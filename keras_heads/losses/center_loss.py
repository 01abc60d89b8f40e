"""Center loss (Wen et al. 2016)."""

from typing import Any

import keras
from keras import ops

from keras_heads.losses.head_loss import HeadLoss
from keras_heads.losses.targets import cross_entropy
from keras_heads.types import Tensor


def center_loss(targets: Tensor, logits: Tensor, features: Tensor, centers: Tensor, lam: float) -> Tensor:
    """Return `cross-entropy + (λ/2)·‖x − c_y‖²` for each sample."""
    distances = ops.sum(ops.square(features - ops.matmul(targets, centers)), axis=-1)
    return cross_entropy(targets, logits) + lam / 2 * distances


def moved_centers(targets: Tensor, features: Tensor, centers: Tensor, weights: Tensor, rate: float) -> Tensor:
    """Return `c_k + rate · Σ_i w_i (x_i − c_k) / (1 + Σ_i w_i)`, summed over the samples of class k."""
    members = ops.transpose(targets * ops.expand_dims(weights, -1))
    counts = ops.sum(members, axis=-1, keepdims=True)
    return centers + rate * (ops.matmul(members, features) - counts * centers) / (1 + counts)


@keras.saving.register_keras_serializable("keras_heads")
class CenterLoss(HeadLoss):
    """Cross-entropy plus `(λ/2)·‖x − c_y‖²`, with centres that follow their class.

    Args:
        lam: λ, the weight of the distance.
        rate: How far a centre moves towards its samples in one step, from 0 to 1.
    """

    def __init__(self, lam: float = 0.003, rate: float = 0.5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not (lam >= 0 and 0 <= rate <= 1):
            raise ValueError(
                f"`lam` must not be negative, and `rate` must be in 0..1. Received: lam={lam}, rate={rate}"
            )
        self.lam = lam
        self.rate = rate

    def call(self, y_true: Tensor, y_pred: dict[str, Tensor]) -> Tensor:
        return center_loss(y_true, y_pred["logits"], y_pred["features"], y_pred["centers"], self.lam)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "lam": self.lam, "rate": self.rate}
