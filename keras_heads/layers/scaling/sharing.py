"""One product with the kernel for all scales, for layers with many channels.

Resizing acts on positions and the kernel on channels, so they can swap places. Each of the kernel's
taps first mixes the channels of the image as it is, which costs as much as one plain convolution.
A scale then only resamples those products and sums over the taps.

Axes: n images, h and w input rows and columns, c channels, i and j kernel rows and columns,
y and x output rows and columns, f filters.
"""

from collections.abc import Sequence

from keras import ops

from keras_heads.layers.scaling import device, winner
from keras_heads.layers.scaling.matrices import AxisMatrices, coverage
from keras_heads.types import Tensor

FILTERS = 16  # at a time, so that their products stay in cache
MOST_PARTS = 8  # each is several nodes of the graph


def shared(x: Tensor, kernel: Tensor, scales: Sequence[tuple[AxisMatrices, AxisMatrices]], training: bool) -> Tensor:
    """Return the maximum response over `scales`, of which the first covers all that the others do."""
    i, j, c, f = kernel.shape
    h, w, groups = x.shape[1], x.shape[2], x.shape[3] // c
    height, width = (len(axis.taps) for axis in scales[0])
    step = f if device.accelerated() else max(FILTERS, -(-f // MOST_PARTS))
    down = [ops.cast(rows.taps.reshape(height, i * h), x.dtype) for rows, _ in scales]
    across = [ops.cast(columns.taps.transpose(0, 2, 1).reshape(width, w * j), x.dtype) for _, columns in scales]
    covered = [None, *(coverage(columns, rows) for rows, columns in scales[1:])]
    # With the images innermost, each resampling is a few large matrix products instead of many small ones.
    x, kernel, best = ops.transpose(x, (2, 1, 0, 3)), ops.transpose(kernel, (2, 1, 0, 3)), []
    for pixels, filters in zip(ops.split(x, groups, axis=-1), ops.split(kernel, groups, axis=-1), strict=True):
        for part in ops.split(filters, list(range(step, f // groups, step)) or 1, axis=-1):
            products = ops.matmul(ops.reshape(pixels, (-1, c)), ops.reshape(part, (c, -1)))
            products = ops.transpose(ops.reshape(products, (w, -1, j * i, part.shape[3])), (0, 2, 1, 3))
            products = ops.reshape(products, (w * j, -1))  # (w j) (i h n f)
            responses = [
                ops.matmul(a, ops.reshape(ops.matmul(b, products), (width, i * h, -1)))  # x y (n f)
                for a, b in zip(down, across, strict=True)
            ]
            y = (winner.training_maximum if training else winner.maximum)(responses, covered)
            best.append(ops.reshape(y, (width, height, -1, part.shape[3])))
    return ops.transpose(ops.concatenate(best, axis=-1), (2, 1, 0, 3))
