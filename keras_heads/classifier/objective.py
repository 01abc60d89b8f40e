"""Feeds whatever was passed to `compile(loss=...)` the tensors that it expects."""

from collections.abc import Callable
from typing import Any

import keras
from keras import losses, ops

from keras_heads.losses import HeadLoss, RadiusMargin, SquaredHinge
from keras_heads.losses.targets import two_sided
from keras_heads.types import Tensor

type Feed = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


def _categorical(targets: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
    return targets, two_sided(logits)


def _binary(targets: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
    if targets.shape[-1] > 2:
        return targets, logits
    logits = two_sided(logits)
    return targets[:, 1:], logits[:, 1:] - logits[:, :1]


def _signed(targets: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
    return 2 * targets[:, -logits.shape[-1] :] - 1, logits


ON_LOGITS: dict[Any, tuple[Any, Feed]] = {
    losses.sparse_categorical_crossentropy: (losses.SparseCategoricalCrossentropy, _categorical),
    losses.categorical_crossentropy: (losses.CategoricalCrossentropy, _categorical),
    losses.categorical_focal_crossentropy: (losses.CategoricalFocalCrossentropy, _categorical),
    losses.categorical_hinge: (losses.CategoricalHinge, _categorical),
    losses.binary_crossentropy: (losses.BinaryCrossentropy, _binary),
    losses.binary_focal_crossentropy: (losses.BinaryFocalCrossentropy, _binary),
    losses.hinge: (losses.Hinge, _signed),
    losses.squared_hinge: (losses.SquaredHinge, _signed),
}


class _FunctionLoss(keras.losses.Loss):
    """Gives a plain function Keras's reduction, with its sample weights and replicas."""

    def __init__(self, function: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__(name="loss_function", dtype="float32")
        self.function = function

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return self.function(y_true, y_pred)


class Objective:
    """A compiled loss, applied to a `Classifier`'s tensors.

    Args:
        loss: Anything that `compile` accepts for a model with one output.
        activate: Turns logits into the model's output.

    Attributes:
        loss: The loss as a `keras.losses.Loss`.
        ignored_label: The loss's `ignore_class`, if it has one.
    """

    def __init__(self, loss: Any, activate: Callable[[Tensor], Tensor]) -> None:
        given = [] if loss is None else keras.tree.flatten(loss)
        if len(given) != 1:
            raise ValueError(f"A Classifier has one output, so `compile` needs one loss. Received: loss={loss}")
        loss = losses.get(given[0])
        for function, (kind, _) in ON_LOGITS.items():
            if loss is function:
                loss = kind()
        self.activate = activate
        self.ignored_label = None
        self.stock = getattr(loss, "__module__", "").startswith("keras.")
        self.feed: Feed | None = dict(ON_LOGITS.values()).get(type(loss))
        if self.feed is not None:
            config, kind = {**loss.get_config(), "dtype": "float32"}, type(loss)
            if "from_logits" in config:
                config["from_logits"] = True
            if kind is losses.SparseCategoricalCrossentropy:
                self.ignored_label = config.pop("ignore_class")
                kind = losses.CategoricalCrossentropy
            loss = kind.from_config(config)
        elif isinstance(loss, SquaredHinge):
            self.feed = lambda targets, logits: (targets, logits)
        self.loss = loss if isinstance(loss, losses.Loss) else _FunctionLoss(loss)

    def __call__(self, labels: Tensor, targets: Tensor, tensors: dict[str, Tensor], weights: Tensor) -> Tensor:
        """Return the reduced loss. `tensors` holds at least `logits`."""
        logits = tensors["logits"]
        if isinstance(self.loss, HeadLoss):
            return self.loss(targets, {**tensors, "weights": weights}, weights)
        if self.feed is not None:
            # A row of zeros stands for an unknown label. Its weight is zero, but its loss must be finite.
            return self.loss(*self.feed(targets + _unknown(targets), logits), weights)
        if self.stock:
            return self.loss(targets, ops.softmax(two_sided(logits)), weights)
        return self.loss(labels, self.activate(logits), weights)

    def for_companions(self, choice: str | None) -> Objective:
        """Return the companions' objective: "svm", "softmax", or else the one that matches this."""
        if choice == "svm":
            return Objective(SquaredHinge("pairwise"), self.activate)
        if choice is None and isinstance(self.loss, RadiusMargin):
            return Objective(SquaredHinge(), self.activate)
        if choice == "softmax" or isinstance(self.loss, HeadLoss):
            return Objective("categorical_crossentropy", self.activate)
        return self


def _unknown(targets: Tensor) -> Tensor:
    return ops.cast(ops.max(targets, axis=-1, keepdims=True) <= 0, "float32") / targets.shape[-1]
