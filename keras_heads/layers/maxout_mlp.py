"""Nested maxout: a small network at every position of a feature map."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_heads.layers.maxout import Maxout
from keras_heads.types import Shape, Tensor


@keras.saving.register_keras_serializable("keras_heads")
class MaxoutMLP(keras.layers.Layer):
    """1×1 convolutions with maxout as the last activation.

    Args:
        units: The width of each 1×1 convolution's output, such as `(512, 128)`. One number
            means two convolutions of that width. The last computes `pieces` times as many
            channels, and maxout reduces them.
        pieces: How many channels compete for each output channel.
        activation: The activation between the convolutions.

    Shapes:
        `(..., channels)` to `(..., units[-1])`.

    Example:
        >>> MaxoutMLP((16, 8))(keras.Input((5, 5, 3))).shape
        (None, 5, 5, 8)
    """

    def __init__(self, units: int | Sequence[int], pieces: int = 2, activation: Any = "relu", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = (units, units) if isinstance(units, int) else tuple(units)
        if not self.units or min(self.units) < 1:
            raise ValueError(f"`units` must hold positive widths. Received: units={units!r}")
        self.pieces = pieces
        self.activation = keras.activations.get(activation)
        dtype = self.dtype_policy
        self.stack = [
            *(keras.layers.Dense(width, self.activation, dtype=dtype) for width in self.units[:-1]),
            keras.layers.Dense(self.units[-1] * pieces, dtype=dtype),
            Maxout(pieces, dtype=dtype),
        ]

    def build(self, input_shape: Shape) -> None:
        for layer in self.stack:
            layer.build(input_shape)
            input_shape = layer.compute_output_shape(input_shape)

    def call(self, inputs: Tensor) -> Tensor:
        for layer in self.stack:
            inputs = layer(inputs)
        return inputs

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.units[-1])

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "units": self.units,
            "pieces": self.pieces,
            "activation": keras.activations.serialize(self.activation),
        }
