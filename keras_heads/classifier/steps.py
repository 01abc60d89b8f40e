"""What a `Classifier` does inside `train_step` and `test_step`."""

import inspect
from contextvars import ContextVar
from typing import Any

import keras
from keras import ops

from keras_heads import replicas
from keras_heads.classifier import metric_inputs
from keras_heads.classifier.guard import monitored
from keras_heads.classifier.network import is_cached
from keras_heads.classifier.objective import Objective
from keras_heads.data import Split
from keras_heads.losses import ArcFace, CenterLoss, HeadLoss
from keras_heads.losses.center_loss import moved_centers
from keras_heads.losses.targets import to_targets, two_sided
from keras_heads.types import Tensor

_STEPPING: ContextVar[object] = ContextVar("stepping", default=None)


class Steps(keras.Model):
    """The training half of `Classifier`.

    Keras's own steps run unchanged. While one does, `call` returns a dict of tensors instead of
    probabilities, which `compute_loss` and `compute_metrics` then read.
    """

    def train_step(self, *args: Any) -> Any:
        return self._stepping(super().train_step, args)

    def test_step(self, *args: Any) -> Any:
        return self._stepping(super().test_step, args)

    def _stepping(self, step: Any, args: tuple[Any, ...]) -> Any:
        token = _STEPPING.set(self)
        try:
            return step(*args)
        finally:
            _STEPPING.reset(token)

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if is_cached(inputs):  # they would fail Keras's check of the input's shape
            if _STEPPING.get() is self:
                return self.call(inputs, *args, **kwargs)
            return self._activate(self.head(self.network.run(inputs, kwargs.get("training"))["features"]))
        return super().__call__(inputs, *args, **kwargs)

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        if _STEPPING.get() is not self:
            return super().call(inputs, training=training, mask=mask)
        head, loss = self.head, self._objective().loss
        if training:
            head.temperature.assign(1.0)
            head.cosine_scale.assign(loss.scale if isinstance(loss, ArcFace) else 0.0)
        tapped = self.network.run(inputs, training)
        features = tapped["features"]
        scores = head.linear(features)
        logits = scores if training and not isinstance(loss, ArcFace) else head(features)
        tensors = {"features": features, "scores": scores, "logits": logits}
        if training and isinstance(loss, HeadLoss):
            tensors["noise"] = replicas.normal(ops.shape(features)[0], head.seed_generator)
        if self.supervision is not None:
            tensors["companions"] = self.supervision(tapped["taps"])
        return tensors

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Tensor:
        objective = self._objective()
        if not isinstance(y_pred, dict):
            # Keras's symbolic build and hand-written loops pass the model's output, which lacks the features.
            y_pred = self._stepping(lambda: self(x, training=training), ())
        targets = self._targets(y)
        known = ops.max(targets, axis=-1) > 0
        weights = ops.cast(known, "float32")
        if sample_weight is not None:
            weights *= ops.reshape(ops.cast(sample_weight, "float32"), (-1,))
        if objective.ignored_label is not None:
            # As in Keras, the mean is over the labels that count.
            weights /= ops.maximum(ops.mean(ops.cast(known, "float32")), 1e-12)
            known = ops.logical_or(known, ops.equal(ops.reshape(y, (-1,)), objective.ignored_label))
        self.unknown_labels.update_state(ops.logical_not(known))

        head = self.head
        tensors = {key: value for key, value in y_pred.items() if key != "companions"}
        tensors |= {name: ops.convert_to_tensor(getattr(head, name)) for name in ("kernel", "bias", "centers")}
        total = objective(y, targets, tensors, weights)
        if self.supervision is not None:
            companion = objective.for_companions(self.companion_loss)
            term = self.supervision.total(companion, y, targets, y_pred["companions"], weights)
            total = total + term if training else total
        if training and isinstance(objective.loss, CenterLoss):
            features = ops.stop_gradient(y_pred["features"])
            everyone = [replicas.gather(values) for values in (targets, features, weights)]
            moved = moved_centers(everyone[0], everyone[1], tensors["centers"], everyone[2], objective.loss.rate)
            head.centers.assign(moved)
        for penalty in self.losses:
            total += ops.sum(ops.cast(penalty, "float32")) / replicas.count()
        return total

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> dict[str, Tensor]:
        if not isinstance(y_pred, dict):
            y_pred = self._stepping(lambda: self(x, training=False), ())
        logits = y_pred["logits"]
        output = self._probabilities(logits)
        metrics = self.built_metrics(y, output)
        with metric_inputs.adapted(metrics, self._targets(y), ops.softmax(two_sided(logits)), self.head.units):
            return super().compute_metrics(x, y, output, sample_weight)

    def built_metrics(self, y: Any, output: Tensor) -> list[keras.Metric]:
        """Return the compiled metrics, built for labels and outputs of these shapes."""
        groups = [metric for metric in self.metrics if hasattr(metric, "built") and hasattr(metric, "metrics")]
        for group in groups:
            if not group.built:
                group.build(y, output)
        return [metric for group in groups for metric in group.metrics]

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        callbacks: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> keras.callbacks.History:
        """Train, with the arguments of `keras.Model.fit`."""
        if self.compiled and self.get_compile_config().get("loss_weights") is not None:
            raise ValueError("A Classifier has one output; weigh its companions with `companion_weight`.")
        self.network.fit_arguments = inspect.signature(super().fit).bind(x, y, 0, 0, 0, 0, *args, **kwargs).arguments
        if isinstance(getattr(x, "split", None), Split) and "shuffle" not in self.network.fit_arguments:
            kwargs["shuffle"] = False  # `Data` shuffles for itself, and Keras would warn that it cannot
        try:
            return super().fit(x, y, batch_size, epochs, verbose, monitored(callbacks), *args, **kwargs)
        finally:
            self.network.fit_arguments = {}

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        """Evaluate, with the arguments of `keras.Model.evaluate`. The loss leaves out the companions."""
        return self._checked(super().evaluate(*args, **kwargs))

    def train_on_batch(self, *args: Any, **kwargs: Any) -> Any:
        return self._checked(super().train_on_batch(*args, **kwargs))

    def test_on_batch(self, *args: Any, **kwargs: Any) -> Any:
        return self._checked(super().test_on_batch(*args, **kwargs))

    def _checked(self, result: Any) -> Any:
        self.unknown_labels.check()
        return result

    def _objective(self) -> Objective:
        return Objective(self.loss, self._activate)

    def _activate(self, logits: Tensor) -> Tensor:
        return self._probabilities(logits) if self.activation else logits

    def _probabilities(self, logits: Tensor) -> Tensor:
        return ops.sigmoid(logits) if self.head.units == 1 else ops.softmax(logits)

    def _targets(self, labels: Any) -> Tensor:
        if labels is None:
            raise ValueError("Training needs labels: pass `y`, or a dataset of (inputs, labels).")
        return to_targets(keras.tree.flatten(labels)[0], len(self.class_names))
