"""ArcFace (Deng et al. 2019)."""

import math
from typing import Any

import keras
from keras import ops

from keras_heads.layers.head import norm
from keras_heads.losses.head_loss import HeadLoss
from keras_heads.losses.targets import cross_entropy, two_sided
from keras_heads.types import Tensor


def arcface(targets: Tensor, features: Tensor, kernel: Tensor, scale: float, margin: float) -> Tensor:
    """Return each sample's cross-entropy of `s·cos θ_k`, with `s·cos(θ_y + m)` for its class."""
    kernel = two_sided(kernel)
    cosines = ops.matmul(features / norm(features), kernel) / norm(kernel, axis=0)
    cos = ops.sum(targets * cosines, axis=-1, keepdims=True)
    sin = ops.sqrt(ops.maximum(1 - ops.square(cos), 1e-7))  # arccos has no gradient at ±1
    # Past θ = π − m the cosine would rise again and reward a worse angle.
    widened = ops.where(
        cos > -math.cos(margin),
        cos * math.cos(margin) - sin * math.sin(margin),
        cos - (1 - math.cos(margin)),
    )
    return cross_entropy(targets, scale * (cosines + targets * (widened - cos)))


@keras.saving.register_keras_serializable("keras_heads")
class ArcFace(HeadLoss):
    """Cross-entropy on angles, with a margin added to the true class's angle in training.

    Training with it makes the head a cosine classifier: `predict` then gives `softmax(s·cos θ)`.

    Args:
        scale: s. The paper's 64 suits many thousands of classes.
        margin: m, in radians.
    """

    def __init__(self, scale: float = 16.0, margin: float = 0.2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not (scale > 0 and 0 <= margin < math.pi / 2):
            raise ValueError(
                f"`scale` must be positive, and `margin` in 0..π/2 radians. Received: scale={scale}, margin={margin}"
            )
        self.scale = scale
        self.margin = margin

    def call(self, y_true: Tensor, y_pred: dict[str, Tensor]) -> Tensor:
        if "noise" not in y_pred:
            return cross_entropy(y_true, y_pred["logits"])
        loss = arcface(y_true, y_pred["features"], y_pred["kernel"], self.scale, self.margin)
        return loss + 0 * y_pred["scores"][:, 0]  # the unused bias gets a gradient, or Keras would warn

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "scale": self.scale, "margin": self.margin}
