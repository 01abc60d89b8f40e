"""The classifier that deep supervision puts on a hidden layer."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_heads.layers.gradients import with_gradient
from keras_heads.layers.pool_features import pool, pooled_width
from keras_heads.types import Shape, Tensor


def _cell_means(maps: Tensor, cell: tuple[int, ...]) -> Tensor:
    """Average pooling. On TensorFlow its gradient copies each cell's share, which is faster than the stock one."""

    def means(x: Tensor) -> Tensor:
        return ops.average_pool(x, cell, cell, "same", "channels_last")

    def spread(gradient: Tensor) -> tuple[Tensor]:
        rows, columns = ((np.arange(n) + -n % size // 2) // size for n, size in zip(maps.shape[1:3], cell, strict=True))
        counts = np.outer(np.bincount(rows), np.bincount(columns))[..., None]
        return (ops.take(ops.take(gradient / ops.cast(counts, gradient.dtype), columns, 2), rows, 1),)

    return with_gradient(lambda x: (means(x), spread))(maps) if keras.backend.backend() == "tensorflow" else means(maps)


@keras.saving.register_keras_serializable("keras_heads")
class CompanionHead(keras.layers.Layer):
    """A linear classifier on a hidden layer (Lee et al. 2015).

    The paper reads whole feature maps. Averaging them to a coarse grid keeps where things are
    at a small fraction of the weights. Maps of unknown size are averaged globally.

    Args:
        classes: The number of scores.
        grid: The most cells along each side of a feature map.

    Shapes:
        Vectors, tokens or channels-last maps, to logits `(batch, classes)`.

    Example:
        >>> CompanionHead(10)(keras.Input((28, 28, 32))).shape
        (None, 10)
    """

    def __init__(self, classes: int, grid: int = 4, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if classes < 1 or grid < 1:
            raise ValueError(f"`classes` and `grid` must be positive. Received: classes={classes}, grid={grid}")
        self.classes = classes
        self.grid = grid

    def build(self, input_shape: Shape) -> None:
        self.width = pooled_width(input_shape)
        self.cell = None
        sides = [side for side in input_shape[1:-1] if side is not None]
        if len(input_shape) == 4 and len(sides) == 2:
            self.cell = tuple(math.ceil(side / self.grid) for side in sides)
            self.width *= math.prod(math.ceil(s / c) for s, c in zip(sides, self.cell, strict=True))
        self.kernel = self.add_weight((self.width, self.classes), "glorot_uniform", name="kernel")
        self.bias = self.add_weight((self.classes,), "zeros", name="bias")

    def call(self, inputs: Tensor) -> Tensor:
        features = pool(inputs) if self.cell is None else ops.reshape(_cell_means(inputs, self.cell), (-1, self.width))
        return ops.matmul(features, self.kernel) + self.bias

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], self.classes)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "classes": self.classes, "grid": self.grid}
