"""A banded matrix times the rows or the columns of channels-last images."""

from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops

from keras_heads.layers.gradients import with_gradient
from keras_heads.layers.scaling import device
from keras_heads.layers.scaling.matrices import bands
from keras_heads.types import Array, Tensor

DENSE_LIMIT = 40  # up to this many pixels, one dense product is faster than the bands
BAND_ROWS = 16
NARROW = 8  # fewer channels make poor blocks, so their columns are turned into rows


def blocks(matrix: Array) -> list[tuple[slice, slice]]:
    """Return the rows and columns of each piece in which `matrix` is applied."""
    if min(matrix.shape) <= DENSE_LIMIT or device.accelerated():
        return [(slice(None), slice(None))]
    return list(bands(matrix, BAND_ROWS * max(len(matrix) // matrix.shape[1], 1)))


def product(matrix: Array, x: Tensor, axis: int, training: bool = False) -> Tensor:
    """Apply `matrix` to the rows (axis 1) or the columns (axis 2)."""

    def function(x: Tensor) -> tuple[Tensor, Callable[[Tensor], Any]]:
        # With the transpose as the gradient, no band has to be padded back to full size.
        y = _product(matrix, x, axis)
        shape = (-1, *y.shape[1:])
        return y, lambda gradient: (_product(matrix.T, ops.reshape(gradient, shape), axis),)

    return with_gradient(function)(x) if training else _product(matrix, x, axis)


def _product(matrix: Array, x: Tensor, axis: int) -> Tensor:
    shape = list(x.shape[1:])
    if shape[2] < NARROW and axis == 2:
        return ops.transpose(_product(matrix, ops.transpose(x, (0, 2, 1, 3)), 1), (0, 2, 1, 3))
    flat = ops.reshape(x, (-1, shape[axis - 1], int(np.prod(shape[axis:]))))
    shape[axis - 1] = len(matrix)
    parts = [ops.matmul(ops.cast(matrix[r, c], x.dtype), flat[:, c]) for r, c in blocks(matrix)]
    return ops.reshape(ops.concatenate(parts, axis=1) if len(parts) > 1 else parts[0], (-1, *shape))
