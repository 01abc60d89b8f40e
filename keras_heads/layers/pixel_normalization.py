"""The input convention of a pretrained network, as a layer."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_heads.types import Shape, Tensor


@keras.saving.register_keras_serializable("keras_heads")
class PixelNormalization(keras.layers.Layer):
    """Turns grey or RGB pixels in 0..255 into the three channels that a network expects.

    Args:
        scale: A factor for each output channel.
        offset: A value added to each output channel afterwards.
        bgr: Whether to reverse the channels first.

    Shapes:
        `(batch, height, width, 1 or 3)` to `(batch, height, width, 3)`.
    """

    def __init__(self, scale: Sequence[float], offset: Sequence[float], bgr: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.scale = tuple(np.broadcast_to(scale, 3).tolist())
        self.offset = tuple(np.broadcast_to(offset, 3).tolist())
        self.bgr = bgr

    def call(self, inputs: Tensor) -> Tensor:
        pixels = ops.cast(inputs, self.compute_dtype)
        if self.bgr:
            pixels = ops.flip(pixels, axis=-1)
        scale, offset = (ops.convert_to_tensor(v, self.compute_dtype) for v in (self.scale, self.offset))
        return pixels * scale + offset

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], 3)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "scale": self.scale, "offset": self.offset, "bgr": self.bgr}
