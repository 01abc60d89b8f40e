"""The radius-margin paper's alternation between the head and the network."""

import copy
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_heads import batches
from keras_heads.callbacks.solver import HeadProblem, squared_diameter
from keras_heads.classifier import Classifier
from keras_heads.losses import RadiusMargin, SquaredHinge
from keras_heads.losses.radius_margin import PAPER_BATCH
from keras_heads.losses.targets import checked_targets


class AlternatingClassifierUpdate(keras.callbacks.Callback):
    """Solves the head exactly, with the network held fixed, after each epoch and before its validation.

    It works with `RadiusMargin`, where D is measured on the sample, and with the one-vs-rest
    `SquaredHinge`, for which it solves the same problem with D = 1 and λ = 1.

    Args:
        x, y: The training data: a batched dataset, or inputs and labels.
        every: Also solve after this many training steps.
        max_samples: Larger data is sampled down to about this many.
        sample_weight: By default `fit`'s, if `x` is the array that `fit` got. Its `validation_split` is
            then left out too. `fit`'s `class_weight` always applies.
    """

    def __init__(
        self,
        x: Any,
        y: Any = None,
        every: int | None = None,
        max_samples: int = 5000,
        sample_weight: Any = None,
    ) -> None:
        super().__init__()
        if (every is not None and every < 1) or max_samples < 2:
            raise ValueError(
                f"`every` and `max_samples` must be positive. Received: every={every}, max_samples={max_samples}"
            )
        if y is None and isinstance(x, tuple) and len(x) == 2:
            x, y = x
        self.data = (x, y, sample_weight)
        self.every, self.max_samples = every, max_samples
        self.unsolved_steps = self.next_batch = 0

    def __deepcopy__(self, memo: dict[int, Any]) -> AlternatingClassifierUpdate:
        return copy.copy(self)  # KerasTuner copies callbacks for each trial, and a dataset cannot be copied

    def on_train_begin(self, logs: Any = None) -> None:
        self.unsolved_steps = 0
        self._loss()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.next_batch = 0

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        # `steps_per_execution` skips batch numbers.
        self.unsolved_steps += batch + 1 - self.next_batch
        self.next_batch = batch + 1
        if self.every is not None and self.unsolved_steps > self.every:
            self.solve()
            self.unsolved_steps = 1

    def on_test_begin(self, logs: Any = None) -> None:
        if self.unsolved_steps:
            self.solve()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self.unsolved_steps:
            self.solve()

    def on_train_end(self, logs: Any = None) -> None:
        if getattr(self.model.optimizer, "use_ema", False):  # the averaged weights have just replaced the head
            self.solve()

    def solve(self) -> None:
        """Replace the head's kernel and bias with the optimum for the current features."""
        loss, model = self._loss(), self.model
        x, y, weights = self._training_data()
        stream = batches.batches(x, y, weights, self.max_samples)
        features, labels, weights = batches.collect(model.network.embed_batch, stream)
        targets = checked_targets(labels, len(model.class_names))
        weights = np.ones(len(targets)) if weights is None else weights.reshape(-1)
        if class_weight := model.network.fit_arguments.get("class_weight"):
            weights = weights * (targets @ [class_weight.get(k, 1.0) for k in range(targets.shape[1])])
        problem = HeadProblem(features, targets, weights, directions=32)
        penalty = 1 / PAPER_BATCH
        if isinstance(loss, RadiusMargin):
            penalty *= max(squared_diameter(features[weights != 0]), 1e-12) / loss.lam
        head = self.model.head
        penalty += 2 * getattr(head.kernel_regularizer, "l2", 0.0)
        start = (ops.convert_to_numpy(head.kernel), ops.convert_to_numpy(head.bias))
        kernel, bias = problem.solve("hinge", penalty, start, tolerance=1e-3)
        head.kernel.assign(kernel)
        head.bias.assign(bias)
        self.unsolved_steps = 0

    def _training_data(self) -> tuple[Any, ...]:
        x, y, weights = self.data
        fit = self.model.network.fit_arguments
        if y is None or fit.get("x") is not x:
            return self.data
        weights = fit.get("sample_weight") if weights is None else weights
        end = int(len(y) * (1 - fit.get("validation_split", 0))) if fit.get("validation_data") is None else len(y)
        return keras.tree.map_structure(lambda a: None if a is None else a[:end], (x, y, weights))

    def _loss(self) -> keras.losses.Loss:
        if not isinstance(self.model, Classifier):
            raise ValueError(
                "AlternatingClassifierUpdate needs a Classifier; use `keras_heads.Classifier.from_model(model)`."
            )
        loss = self.model.loss
        if not (isinstance(loss, RadiusMargin) or (isinstance(loss, SquaredHinge) and loss.form == "one_vs_rest")):
            raise ValueError(
                "AlternatingClassifierUpdate can solve only RadiusMargin and the one-vs-rest SquaredHinge. "
                f"Compile with one of them, or drop the callback. Received: loss={getattr(loss, 'name', loss)!r}"
            )
        return loss
