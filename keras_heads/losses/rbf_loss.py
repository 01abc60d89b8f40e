"""LeNet-5's loss (LeCun et al. 1998)."""

from typing import Any

import keras
from keras import ops

from keras_heads.losses.targets import to_targets
from keras_heads.types import Tensor


@keras.saving.register_keras_serializable("keras_heads")
class RBFLoss(keras.losses.Loss):
    """Computes `d_y + log(e^−j + Σ_k e^−d_k)` from `layers.RBFOutput`'s scores, which are −d.

    Args:
        j: Distances beyond about this push no further, so that the loss keeps pulling the true
            class's distance towards zero.
    """

    def __init__(self, j: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.j = j

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        targets = to_targets(y_true, y_pred.shape[-1])
        rivals = ops.concatenate([y_pred, ops.zeros_like(y_pred[:, :1]) - self.j], axis=-1)
        loss = ops.logsumexp(rivals, axis=-1) - ops.sum(targets * y_pred, axis=-1)
        return ops.where(ops.max(targets, axis=-1) > 0, loss, float("nan"))  # a label that is no class

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "j": self.j}
