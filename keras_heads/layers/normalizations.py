"""The papers' normalisations that Keras lacks. None has weights; all are channels-last."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_heads.types import Shape, Tensor


@keras.saving.register_keras_serializable("keras_heads")
class ContrastNormalization(keras.layers.Layer):
    """Subtracts the mean and divides by the standard deviation, of each image or around each pixel.

    Args:
        window: `None` for global contrast normalisation. An odd size gives the local one of
            Jarrett et al. (2009), for each channel, under a Gaussian window of that size.
        floor: The smallest divisor, in the input's units, so that a blank image stays blank.
    """

    def __init__(self, window: int | None = None, floor: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})
        if (window is not None and (window < 3 or window % 2 == 0)) or floor <= 0:
            raise ValueError(
                f"`window` must be None or odd, and `floor` positive. Received: window={window}, floor={floor}"
            )
        self.window, self.floor = window, floor

    def call(self, inputs: Tensor) -> Tensor:
        x = ops.cast(inputs, self.compute_dtype)
        centred = x - self._mean(x)
        deviation = ops.sqrt(ops.maximum(self._mean(ops.square(centred)), self.floor**2))
        # Dividing a flat region by its own tiny deviation would turn noise into contrast.
        return centred / ops.maximum(deviation, ops.mean(deviation, axis=(1, 2), keepdims=True))

    def _mean(self, x: Tensor) -> Tensor:
        if self.window is None:
            return ops.mean(x, axis=(1, 2, 3), keepdims=True)
        bell = np.exp(-0.5 * np.square((np.arange(self.window) - self.window // 2) / (self.window / 4)))
        kernel = ops.cast(np.tile(np.outer(bell, bell)[..., None, None], (1, 1, x.shape[-1], 1)), x.dtype)
        total, weight = (
            ops.depthwise_conv(v, kernel, padding="same", data_format="channels_last")
            for v in (x, ops.ones_like(x[:1]))
        )
        return total / weight

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "window": self.window, "floor": self.floor}


@keras.saving.register_keras_serializable("keras_heads")
class LocalResponseNormalization(keras.layers.Layer):
    """Computes `x_c / (k + α · Σ x_j²)^β` over the channels j within `radius` of c (Krizhevsky et al. 2012)."""

    def __init__(self, radius: int = 2, k: float = 2.0, alpha: float = 1e-4, beta: float = 0.75, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.radius, self.k, self.alpha, self.beta = radius, k, alpha, beta

    def call(self, inputs: Tensor) -> Tensor:
        channels = np.arange(inputs.shape[-1])
        near = ops.cast(np.abs(channels[:, None] - channels) <= self.radius, inputs.dtype)
        return inputs * ops.exp(-self.beta * ops.log(self.k + self.alpha * ops.matmul(ops.square(inputs), near)))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "radius": self.radius, "k": self.k, "alpha": self.alpha, "beta": self.beta}
