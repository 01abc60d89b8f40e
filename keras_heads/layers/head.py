"""The last layer of a `Classifier`, which owns the state of every loss."""

from typing import Any

import keras
from keras import ops

from keras_heads.types import Shape, Tensor


def norm(vectors: Tensor, axis: int = -1) -> Tensor:
    """Return Euclidean lengths, keeping the axis, with a gradient that is finite at zero."""
    return ops.sqrt(ops.maximum(ops.sum(ops.square(vectors), axis=axis, keepdims=True), 1e-12))


@keras.saving.register_keras_serializable("keras_heads")
class Head(keras.layers.Layer):
    """Turns features into logits: `(Wᵀx + b) / temperature`, or `s·cos θ / temperature` after ArcFace.

    A built layer takes no new weights, and Keras neither updates nor saves state on a loss, so
    the head holds from the start all that any loss may need.

    Args:
        units: The number of logits. One unit stands for two classes.
        kernel_regularizer, bias_regularizer, kernel_constraint, bias_constraint: As in `Dense`.

    Attributes:
        kernel: `(features, units)`.
        bias: `(units,)`.
        centers: `(classes, features)`, moved by `CenterLoss`.
        cosine_scale: ArcFace's s, or 0 for a linear head.
        seed_generator: The source of `NoisySoftmax`'s noise.
        temperature: Fitted by `Classifier.calibrate`; training resets it to 1.
    """

    def __init__(
        self,
        units: int,
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})
        self.units = units
        self.seed_generator = keras.random.SeedGenerator()
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.bias_regularizer = keras.regularizers.get(bias_regularizer)
        self.kernel_constraint = keras.constraints.get(kernel_constraint)
        self.bias_constraint = keras.constraints.get(bias_constraint)

    def build(self, input_shape: Shape) -> None:
        width = input_shape[-1]
        self.kernel = self.add_weight(
            (width, self.units),
            "glorot_uniform",
            regularizer=self.kernel_regularizer,
            constraint=self.kernel_constraint,
            name="kernel",
        )
        self.bias = self.add_weight(
            (self.units,),
            "zeros",
            regularizer=self.bias_regularizer,
            constraint=self.bias_constraint,
            name="bias",
        )
        state = {"trainable": False, "aggregation": "mean"}
        self.centers = self.add_weight((max(self.units, 2), width), "zeros", name="centers", **state)
        self.cosine_scale = self.add_weight((), "zeros", name="cosine_scale", **state)
        self.temperature = self.add_weight((), "ones", name="temperature", **state)

    def call(self, features: Tensor) -> Tensor:
        return self.scores(features) / self.temperature

    def scores(self, features: Tensor) -> Tensor:
        """Return the logits before the temperature."""
        products = ops.matmul(features, self.kernel)
        cosines = products / norm(features) / norm(self.kernel, axis=0)
        return ops.where(ops.greater(self.cosine_scale, 0), cosines * self.cosine_scale, products + self.bias)

    def linear(self, features: Tensor) -> Tensor:
        """Return `Wᵀx + b`, whatever loss trained the head."""
        return ops.matmul(features, self.kernel) + self.bias

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], self.units)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "units": self.units,
            "kernel_regularizer": keras.regularizers.serialize(self.kernel_regularizer),
            "bias_regularizer": keras.regularizers.serialize(self.bias_regularizer),
            "kernel_constraint": keras.constraints.serialize(self.kernel_constraint),
            "bias_constraint": keras.constraints.serialize(self.bias_constraint),
        }
