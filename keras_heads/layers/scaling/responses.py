"""One scale's response, before the bias. Inputs are channels-last."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from keras import ops

from keras_heads.layers.scaling.geometry import Axis, Resampling
from keras_heads.layers.scaling.matrices import AxisMatrices, Stencil, bands
from keras_heads.layers.scaling.winner import with_gradient
from keras_heads.types import Array, Tensor

DENSE_LIMIT = 64  # up to this many pixels, one dense product is faster than the bands
BAND_ROWS = 32

type Pair = Sequence[int]


def gathered(x: Tensor, kernel: Tensor, rows: Axis, columns: Axis, strides: Pair, dilation: Pair) -> Tensor:
    """Resize, convolve and resize back, at a size that is known only when the graph runs."""

    def resample(x: Tensor, plan: Resampling, axis: int) -> Tensor:
        weight = ops.reshape(ops.cast(plan.weight, x.dtype), (2, -1) + (1,) * (3 - axis))
        return ops.take(x, plan.index[0], axis) * weight[0] + ops.take(x, plan.index[1], axis) * weight[1]

    y = _convolve(resample(resample(x, rows.forward, 1), columns.forward, 2), kernel, strides, dilation)
    return resample(resample(y, rows.back, 1), columns.back, 2)


def resized(
    x: Tensor, kernel: Tensor, rows: AxisMatrices, columns: AxisMatrices, strides: Pair, dilation: Pair, training: bool
) -> Tensor:
    """Resize, convolve and resize back, with each resize a matrix product."""

    def resize(x: Tensor, down: Array, across: Array) -> Tensor:
        # The product across has the smaller blocks, so it runs on whichever image has fewer rows.
        steps = [(down, 1), (across, 2)] if len(down) < down.shape[1] else [(across, 2), (down, 1)]
        for matrix, axis in steps:
            x = _linear(matrix, axis)(x) if training else product(matrix, x, axis)
        return x

    y = _convolve(resize(x, rows.forward, columns.forward), kernel, strides, dilation)
    return resize(y, rows.back, columns.back)


def derived(x: Tensor, kernel: Tensor, rows: Stencil, columns: Stencil, strides: Pair) -> Tensor:
    """One convolution at the input's own size, with a kernel that has both resizes in it."""
    mix = np.kron(rows.mix, columns.mix)
    flat = ops.matmul(ops.cast(mix, kernel.dtype), ops.reshape(kernel, (mix.shape[1], -1)))
    kernel = ops.reshape(flat, (len(rows.mix), len(columns.mix), *kernel.shape[2:]))
    if tuple(strides) == (1, 1) and all(s.margins == ((len(s.mix) - 1) / 2,) * 2 for s in (rows, columns)):
        return _convolve(x, kernel, padding="same")
    (top, bottom), (left, right) = rows.margins, columns.margins
    height, width = x.shape[1:3]
    x = x[:, max(-top, 0) : height + min(bottom, 0), max(-left, 0) : width + min(right, 0)]
    x = ops.pad(x, ((0, 0), (max(top, 0), max(bottom, 0)), (max(left, 0), max(right, 0)), (0, 0)))
    return _convolve(x, kernel, strides)


def _convolve(
    x: Tensor, kernel: Tensor, strides: Pair = (1, 1), dilation: Pair = (1, 1), padding: str = "valid"
) -> Tensor:
    groups = x.shape[-1] // kernel.shape[2]
    if groups == 1:
        return ops.conv(x, kernel, tuple(strides), padding, "channels_last", tuple(dilation))
    # TensorFlow's own grouped convolution trains on a CPU only through XLA, which is far slower.
    parts = zip(ops.split(x, groups, axis=-1), ops.split(kernel, groups, axis=-1), strict=True)
    return ops.concatenate([_convolve(*part, strides, dilation, padding) for part in parts], axis=-1)


def product(matrix: Array, x: Tensor, axis: int) -> Tensor:
    """Apply a banded matrix to the rows (axis 1) or the columns (axis 2) of images."""
    shape = list(x.shape[1:])
    if shape[2] < 8 and axis == 2:  # so few channels make poor blocks
        return ops.transpose(product(matrix, ops.transpose(x, (0, 2, 1, 3)), 1), (0, 2, 1, 3))
    flat = ops.reshape(x, (-1, shape[axis - 1], int(np.prod(shape[axis:]))))
    shape[axis - 1] = len(matrix)
    if min(matrix.shape) <= DENSE_LIMIT:
        return ops.reshape(ops.matmul(ops.cast(matrix, x.dtype), flat), (-1, *shape))
    parts = [ops.matmul(ops.cast(matrix[r, c], x.dtype), flat[:, c]) for r, c in bands(matrix, BAND_ROWS)]
    return ops.reshape(ops.concatenate(parts, axis=1), (-1, *shape))


def _linear(matrix: Array, axis: int) -> Callable[[Tensor], Tensor]:
    """Return `product` with its transpose as the gradient, which saves padding each band back to full size."""

    def function(x: Tensor) -> tuple[Tensor, Callable[[Tensor], Any]]:
        y = product(matrix, x, axis)
        shape = (-1, *y.shape[1:])
        return y, lambda gradient: (product(matrix.T, ops.reshape(gradient, shape), axis),)

    return with_gradient(function)
