"""Noisy softmax (Chen, Deng and Du 2017)."""

from typing import Any

import keras
from keras import ops

from keras_heads.layers.head import norm
from keras_heads.losses.head_loss import HeadLoss
from keras_heads.losses.targets import cross_entropy, two_sided
from keras_heads.types import Tensor

NOISES = ("annealed", "normal", "negative", "none", "free", "amplitude")


def noisy_softmax(
    targets: Tensor,
    scores: Tensor,
    bias: Tensor,
    features: Tensor,
    kernel: Tensor,
    xi: Tensor,
    alpha: float,
    noise: str,
) -> Tensor:
    """Return each sample's cross-entropy after noise is subtracted from its true class's score."""

    def of_true_class(values: Tensor) -> Tensor:
        return ops.sum(targets * values, axis=-1, keepdims=True)

    amplitude = of_true_class(norm(two_sided(kernel), axis=0)) * norm(features)
    sigma = alpha * (amplitude - of_true_class(two_sided(scores - bias)))
    xi = ops.expand_dims(xi, -1)
    shift = {
        "annealed": lambda: sigma * ops.abs(xi),
        "normal": lambda: sigma * xi,
        "negative": lambda: -sigma * ops.abs(xi),
        "none": lambda: 0.0,
        "free": lambda: alpha * ops.abs(xi),
        "amplitude": lambda: alpha * amplitude * ops.abs(xi),
    }[noise]()
    return cross_entropy(targets, two_sided(scores) - targets * shift)


@keras.saving.register_keras_serializable("keras_heads")
class NoisySoftmax(HeadLoss):
    """Cross-entropy that delays saturation by lowering the true class's score at random.

        σ = α · (‖W_y‖‖x‖ − W_y·x),    f'_y = f_y − σ·|ξ|,    ξ ~ N(0, 1)

    The noise is drawn anew for each sample and step, in training only. The gradient flows through σ.

    Args:
        alpha: α. At 0 the loss is plain cross-entropy.
        noise: What is subtracted: `"annealed"` (σ|ξ|, the method), `"normal"` (σξ), `"negative"`
            (−σ|ξ|), `"none"`, `"free"` (α|ξ|) or `"amplitude"` (α‖W_y‖‖x‖|ξ|).
    """

    def __init__(self, alpha: float = 0.1, noise: str = "annealed", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not alpha >= 0:
            raise ValueError(f"`alpha` must not be negative. Received: alpha={alpha}")
        if noise not in NOISES:
            raise ValueError(f"`noise` must be one of {', '.join(NOISES)}. Received: noise={noise!r}")
        self.alpha = alpha
        self.noise = noise

    def call(self, y_true: Tensor, y_pred: dict[str, Tensor]) -> Tensor:
        if "noise" not in y_pred:
            return cross_entropy(y_true, y_pred["logits"])
        scores, bias, features, kernel, xi = (y_pred[key] for key in ("scores", "bias", "features", "kernel", "noise"))
        return noisy_softmax(y_true, scores, bias, features, kernel, xi, self.alpha, self.noise)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "alpha": self.alpha, "noise": self.noise}
