"""Both resizes folded away, for layers with few input channels.

The obvious method resizes the many output maps. Here the vertical taps act on the few input
channels instead, and the horizontal taps go into the kernel. One matrix product then gives a
scale's response for a strip of output columns, and the scales compete while that strip is in cache.

Axes: n images, w input columns, c channels, i and j kernel rows and columns, y and x output rows
and columns, f filters, s strips.
"""

from collections.abc import Sequence

import numpy as np
from keras import ops

from keras_heads.layers.scaling import device, winner
from keras_heads.layers.scaling.matrices import AxisMatrices, bands
from keras_heads.layers.scaling.products import product
from keras_heads.types import Tensor

STRIP = 4  # output columns; a wider strip multiplies more zeros
WIDE_STRIP = 32  # on an accelerator
MOST_STRIPS = 28  # each is several nodes of the graph


def strip_width(columns: int) -> int:
    """Return how many of the output's columns are computed together."""
    return min(WIDE_STRIP, columns) if device.accelerated() else max(STRIP, -(-columns // MOST_STRIPS))


def folded(x: Tensor, kernel: Tensor, scales: Sequence[tuple[AxisMatrices, AxisMatrices]], training: bool) -> Tensor:
    """Return the maximum response over `scales`, of which the first covers all that the others do."""
    height, width = (len(axis.taps) for axis in scales[0])
    step, filters = strip_width(width), kernel.shape[3]
    by_scale = [_strips(x, kernel, rows, columns, step) for rows, columns in scales]
    best = []
    for start, strips in zip(range(0, width, step), zip(*by_scale, strict=True), strict=True):
        masks = [np.outer(rows.covered, columns.covered[start : start + step]) for rows, columns in scales]
        covered = [None if mask.all() or k == 0 else np.repeat(mask, filters, axis=1) for k, mask in enumerate(masks)]
        responses = [ops.reshape(ops.matmul(a, b), (-1, height, b.shape[1])) for a, b in strips]
        best.append((winner.training_maximum if training else winner.maximum)(responses, covered))
    return ops.reshape(ops.concatenate(best, axis=-1), (-1, height, width, filters))


def _strips(
    x: Tensor, kernel: Tensor, rows: AxisMatrices, columns: AxisMatrices, step: int
) -> list[tuple[Tensor, Tensor]]:
    """Return for each strip the two factors of its response: (n y) (w i c), and (w i c) (x f)."""
    i, j, c, f = kernel.shape
    width, _, w = columns.taps.shape
    tapped = product(rows.taps.reshape(-1, rows.taps.shape[2]), x, axis=1)  # n (y i) w c
    tapped = ops.reshape(ops.transpose(ops.reshape(tapped, (-1, i, w, c)), (0, 2, 1, 3)), (-1, w * i * c))

    blocks = list(bands(columns.taps, step))
    reach = max(reads.stop - reads.start for _, reads in blocks)
    firsts = [min(reads.start, w - reach) for _, reads in blocks]
    padded = np.pad(columns.taps, ((0, -width % step), (0, 0), (0, 0)))
    taps = np.stack([padded[block, :, a : a + reach] for (block, _), a in zip(blocks, firsts, strict=True)])
    taps = ops.cast(taps.transpose(0, 3, 1, 2).reshape(-1, j), kernel.dtype)  # (s w x) j
    spread = ops.matmul(taps, ops.reshape(ops.transpose(kernel, (1, 0, 2, 3)), (j, -1)))
    spread = ops.transpose(ops.reshape(spread, (-1, step, i * c, f)), (0, 2, 1, 3))
    kernels = list(ops.unstack(ops.reshape(spread, (len(blocks), reach * i * c, step * f))))
    if width % step:
        kernels[-1] = kernels[-1][:, : width % step * f]
    return [(tapped[:, a * i * c : (a + reach) * i * c], k) for a, k in zip(firsts, kernels, strict=True)]
