"""A fixed shift and scale of each feature."""

import keras

from keras_heads.types import Shape, Tensor


@keras.saving.register_keras_serializable("keras_heads")
class Standardize(keras.layers.Layer):
    """Computes `(x - mean) * scale` with weights that are assigned, never trained.

    It starts as the identity. Unlike `keras.layers.Normalization`, it reads its weights on
    every call, so `set_weights` and checkpoints take effect in compiled functions too.
    """

    def build(self, input_shape: Shape) -> None:
        self.mean = self.add_weight(input_shape[-1:], "zeros", trainable=False, name="mean")
        self.scale = self.add_weight(input_shape[-1:], "ones", trainable=False, name="scale")

    def call(self, inputs: Tensor) -> Tensor:
        return (inputs - self.mean) * self.scale

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape
