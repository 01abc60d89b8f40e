"""The first layer of a vision transformer."""

from typing import Any

import keras
from keras import ops

from keras_heads.types import Shape, Tensor


@keras.saving.register_keras_serializable("keras_heads")
class PatchEmbedding(keras.layers.Layer):
    """Projects square patches to tokens, adds their positions, and puts learned tokens in front.

    It stands in for KerasHub's own: DINOv2's interpolates its positions anew at each save and load,
    so that a fine-tuned model would reload as another, and ViT's cannot be rebuilt from its config.

    Args:
        width: The size of a token.
        patch: The side of a patch, in pixels.
        prefix: How many learned tokens come first.
    """

    def __init__(self, width: int, patch: int, prefix: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width, self.patch, self.prefix = width, patch, prefix

    def build(self, input_shape: Any) -> None:
        self.patches = (input_shape[1] // self.patch) * (input_shape[2] // self.patch)
        self.kernel = self.add_weight((self.patch, self.patch, input_shape[3], self.width), name="kernel")
        self.offsets = self.add_weight((self.prefix + self.patches, self.width), "zeros", name="offsets")

    def call(self, inputs: Tensor) -> Tensor:
        maps = ops.conv(inputs, self.kernel, self.patch, data_format="channels_last")
        tokens = ops.reshape(maps, (-1, self.patches, self.width))
        return ops.pad(tokens, ((0, 0), (self.prefix, 0), (0, 0))) + self.offsets

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], self.prefix + self.patches, self.width)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "width": self.width, "patch": self.patch, "prefix": self.prefix}
