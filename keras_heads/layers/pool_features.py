"""One vector an image from any layer's output."""

import keras
from keras import ops

from keras_heads.types import Shape, Tensor


def pool(inputs: Tensor) -> Tensor:
    """Average feature maps over space; of tokens, join the first (the class token) and the mean."""
    rank = len(inputs.shape)
    if rank == 2:
        return inputs
    if rank == 3:
        return ops.concatenate([inputs[:, 0], ops.mean(inputs, axis=1)], axis=-1)
    return ops.mean(inputs, axis=tuple(range(1, rank - 1)))


def pooled_width(shape: Shape) -> int:
    """Return the width of `pool`'s result."""
    if len(shape) < 2 or shape[-1] is None:
        raise ValueError(f"Features need a last axis of known size. Received: shape={shape}")
    return shape[-1] * (2 if len(shape) == 3 else 1)


@keras.saving.register_keras_serializable("keras_heads")
class PoolFeatures(keras.layers.Layer):
    """Pools vectors, tokens or channels-last feature maps to one vector an image.

    Shapes:
        `(batch, d)` stays; `(batch, height, width, d)` becomes `(batch, d)`, the mean over space;
        `(batch, tokens, d)` becomes `(batch, 2 * d)`, the first token beside the mean of all.
    """

    def call(self, inputs: Tensor) -> Tensor:
        return pool(inputs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], pooled_width(input_shape))
