"""Deep supervision: the companions of one `Classifier` and their share of the loss."""

from collections.abc import Mapping, Sequence

import keras
from keras import ops

from keras_heads import replicas
from keras_heads.classifier.objective import Objective
from keras_heads.layers import CompanionHead
from keras_heads.losses.targets import two_sided
from keras_heads.types import Shape, Tensor

Weights = float | Sequence[float] | Mapping[str, float]


def weight_list(names: Sequence[str], weights: Weights) -> list[float]:
    """Return one α for each companion, from a number, a list, or a dict by layer name."""
    if isinstance(weights, Mapping):
        values = [weights[name] for name in names] if set(weights) == set(names) else []
    else:
        values = list(weights) if isinstance(weights, Sequence) else [weights] * len(names)
    if len(values) != len(names) or not all(value >= 0 for value in values):
        raise ValueError(
            f"`companion_weight` needs one number, not negative, or one for each of {list(names)}. "
            f"Received: companion_weight={weights}"
        )
    return [float(value) for value in values]


class DeepSupervision(keras.Layer):
    """Computes `Σ_m α_m · (1 − t/N) · [ℓ_m − γ]₊` (Lee et al. 2015), and logs each companion."""

    def __init__(
        self, shapes: Mapping[str, Shape], units: int, alphas: Sequence[float], gamma: float, decay: bool
    ) -> None:
        super().__init__(name="deep_supervision", dtype="float32")
        self.alphas, self.gamma, self.decay = tuple(alphas), gamma, decay
        self.heads = [CompanionHead(units, name=f"{name}_companion", dtype="float32") for name in shapes]
        for head, shape in zip(self.heads, shapes.values(), strict=True):
            head.build(shape)
        self.loss_means = [keras.metrics.Mean(name=f"{name}_companion_loss") for name in shapes]
        self.accuracies = [keras.metrics.Mean(name=f"{name}_companion_accuracy") for name in shapes]
        self.progress = self.add_weight((), "zeros", trainable=False, name="progress")
        self.built = True

    def call(self, taps: list[Tensor]) -> list[Tensor]:
        return [head(tap) for head, tap in zip(self.heads, taps, strict=True)]

    def total(
        self, objective: Objective, labels: Tensor, targets: Tensor, logits: list[Tensor], weights: Tensor
    ) -> Tensor:
        """Return this replica's share of the companions' term."""
        total = 0.0
        for i, scores in enumerate(logits):
            loss = objective(labels, targets, {"logits": scores}, weights)
            right = ops.equal(ops.argmax(two_sided(scores), axis=-1), ops.argmax(targets, axis=-1))
            self.accuracies[i].update_state(ops.cast(right, "float32"))
            self.loss_means[i].update_state(loss * replicas.count(), ops.shape(scores)[0])
            if self.gamma:
                whole_batch = ops.sum(replicas.gather(ops.reshape(ops.stop_gradient(loss), (1,))))
                loss = ops.where(whole_batch > self.gamma, loss - self.gamma / replicas.count(), 0.0)
            total += self.alphas[i] * loss
        return total * (1 - self.progress) if self.decay else total
