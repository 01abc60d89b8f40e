"""One scale's response, before the bias. Inputs are channels-last."""

from collections.abc import Callable, Sequence

import numpy as np
from keras import ops

from keras_heads.layers.scaling import device, winograd
from keras_heads.layers.scaling.geometry import Axis, Resampling
from keras_heads.layers.scaling.matrices import AxisMatrices, Stencil
from keras_heads.layers.scaling.products import product
from keras_heads.types import Array, Tensor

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
            x = product(matrix, x, axis, training)
        return x

    y = _convolve(resize(x, rows.forward, columns.forward), kernel, strides, dilation)
    return resize(y, rows.back, columns.back)


def tiled(x: Tensor, kernel: Tensor, rows: AxisMatrices, columns: AxisMatrices, training: bool) -> Tensor:
    """As `resized`, with about half the multiplications: the rows are convolved in Winograd's tiles."""
    tiles = winograd.tiles(rows)
    points, size = tiles.kernel.shape
    kernels = ops.matmul(ops.cast(tiles.kernel, kernel.dtype), ops.reshape(kernel, (size, -1)))
    kernels = ops.unstack(ops.reshape(kernels, (points, 1, *kernel.shape[1:])))
    x = product(tiles.forward, product(columns.forward, x, 2, training), 1, training)
    parts = ops.unstack(ops.reshape(x, (-1, x.shape[1] // points, points, *x.shape[2:])), axis=2)
    y = ops.stack([_convolve(*pair) for pair in zip(parts, kernels, strict=True)], axis=2)
    y = product(tiles.back, ops.reshape(y, (-1, x.shape[1], *y.shape[3:])), 1, training)
    return product(columns.back, y, 2, training)


def patched(x: Tensor, kernel: Tensor, rows: AxisMatrices, columns: AxisMatrices, training: bool) -> Tensor:
    """Resample what each tap reads for each output position, and multiply those patches by the kernel."""
    (height, i, h), (width, j, w), channels = rows.taps.shape, columns.taps.shape, kernel.shape[2]

    def group(x: Tensor, kernel: Tensor) -> Tensor:
        x = ops.reshape(product(rows.taps.reshape(-1, h), x, 1, training), (-1, i, w, channels))
        x = ops.reshape(ops.transpose(x, (0, 2, 1, 3)), (-1, height, w, i * channels))
        patches = ops.reshape(product(columns.taps.reshape(-1, w), x, 2, training), (-1, j * i * channels))
        y = ops.matmul(patches, ops.reshape(ops.transpose(kernel, (1, 0, 2, 3)), (j * i * channels, -1)))
        return ops.reshape(y, (-1, height, width, kernel.shape[3]))

    return _by_group(group, x, kernel)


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
    def convolve(x: Tensor, kernel: Tensor) -> Tensor:
        return ops.conv(x, kernel, tuple(strides), padding, "channels_last", tuple(dilation))

    # TensorFlow's own grouped convolution trains on a CPU only through XLA, which is far slower.
    return convolve(x, kernel) if device.accelerated() else _by_group(convolve, x, kernel)


def _by_group(function: Callable[[Tensor, Tensor], Tensor], x: Tensor, kernel: Tensor) -> Tensor:
    groups = x.shape[-1] // kernel.shape[2]
    if groups == 1:
        return function(x, kernel)
    parts = zip(ops.split(x, groups, axis=-1), ops.split(kernel, groups, axis=-1), strict=True)
    return ops.concatenate([function(*part) for part in parts], axis=-1)
