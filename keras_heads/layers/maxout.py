"""The maxout activation."""

from typing import Any

import keras
from keras import ops

from keras_heads.types import Shape, Tensor


@keras.saving.register_keras_serializable("keras_heads")
class Maxout(keras.layers.Layer):
    """Keeps the largest of every `pieces` neighbouring channels (Goodfellow et al. 2013).

    Args:
        pieces: How many channels compete for each output channel.

    Shapes:
        `(..., channels)` to `(..., channels // pieces)`.

    Example:
        >>> keras.ops.convert_to_numpy(Maxout(2)(keras.ops.array([[1.0, 3.0, -2.0, -5.0]]))).tolist()
        [[3.0, -2.0]]
    """

    def __init__(self, pieces: int = 2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not isinstance(pieces, int) or pieces < 1:
            raise ValueError(f"`pieces` must be a positive integer. Received: pieces={pieces!r}")
        self.pieces = pieces

    def build(self, input_shape: Shape) -> None:
        self.compute_output_shape(input_shape)

    def call(self, inputs: Tensor) -> Tensor:
        units = inputs.shape[-1] // self.pieces
        return ops.max(ops.reshape(inputs, (*ops.shape(inputs)[:-1], units, self.pieces)), axis=-1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        channels = input_shape[-1]
        if channels is None or channels % self.pieces:
            raise ValueError(
                f"The last axis must be a multiple of pieces={self.pieces}. Received: input_shape={input_shape}"
            )
        return (*input_shape[:-1], channels // self.pieces)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "pieces": self.pieces}
