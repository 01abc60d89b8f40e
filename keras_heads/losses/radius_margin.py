"""The radius-margin bound as a loss."""

from typing import Any

import keras
from keras import ops

from keras_heads import replicas
from keras_heads.losses.head_loss import HeadLoss
from keras_heads.losses.squared_hinge import one_vs_rest_hinge
from keras_heads.types import Tensor

PAPER_BATCH = 250  # the paper sums the hinge over this many samples; λ keeps that meaning here


def squared_diameter(features: Tensor, weights: Tensor) -> Tensor:
    """Return `D² = max_ij ‖x_i − x_j‖²` over the samples whose weight is not zero."""
    counted = ops.expand_dims(ops.cast(weights != 0, "float32"), -1)
    fixed = ops.stop_gradient(features) * counted
    fixed -= ops.sum(fixed, axis=0) / ops.maximum(ops.sum(counted), 1.0)  # centred, for precision
    lengths = ops.sum(ops.square(fixed), axis=-1, keepdims=True)
    distances = lengths + ops.transpose(lengths) - 2 * ops.matmul(fixed, ops.transpose(fixed))
    distances = ops.where(counted * ops.transpose(counted) > 0, distances, -1.0)
    # Only the farthest pair has a gradient, so only it is measured again with one.
    i = ops.argmax(ops.max(distances, axis=1))
    j = ops.argmax(ops.take(distances, i, axis=0))
    rows = ops.arange(ops.shape(features)[0], dtype="int32")
    pair = ops.cast(rows == i, "float32") - ops.cast(rows == j, "float32")
    return ops.sum(ops.square(ops.matmul(ops.expand_dims(pair, 0), features)))


def radius_margin(targets: Tensor, scores: Tensor, kernel: Tensor, diameter2: Tensor, lam: float) -> Tensor:
    """Return each sample's share of `E / (250 λ)`, whose mean does not move with the batch size."""
    bound = 0.5 * diameter2 * ops.sum(ops.square(kernel))
    return bound / (PAPER_BATCH * lam) + one_vs_rest_hinge(targets, scores)


@keras.saving.register_keras_serializable("keras_heads")
class RadiusMargin(HeadLoss):
    """An L2-SVM whose margin is measured against the diameter D of the features.

        E = ½ · D² · Σ_c ‖w_c‖²  +  λ · Σ_i Σ_c [1 − t_ic · (w_c·x_i + b_c)]₊²

    The network gains nothing by inflating its features, so it has to draw the classes together
    instead. `callbacks.AlternatingClassifierUpdate` adds the paper's exact solution of the head.
    D is the batch's, so `val_loss` moves a little with the batch size: select models on accuracy.

    Args:
        lam: λ, as for a sum over 250 samples, at any batch size. Smaller values regularise more.
    """

    def __init__(self, lam: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not lam > 0:
            raise ValueError(f"`lam` must be positive. Received: lam={lam}")
        self.lam = lam

    def call(self, y_true: Tensor, y_pred: dict[str, Tensor]) -> Tensor:
        diameter2 = squared_diameter(replicas.gather(y_pred["features"]), replicas.gather(y_pred["weights"]))
        return radius_margin(y_true, y_pred["scores"], y_pred["kernel"], diameter2, self.lam)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "lam": self.lam}
