"""Both resizes folded into the input, for layers with few input channels.

The obvious method resizes the many output maps. Here the taps' matrices act on the few input
channels instead, which gives each scale's patches at the output's size, and one matrix product
with the kernel gives its response. The work goes a few output columns at a time, to stay in cache.

Axes: n images, h and w input rows and columns, c channels, i and j kernel rows and columns,
y and x output rows and columns, f filters.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from keras_heads.layers.scaling import winner
from keras_heads.layers.scaling.matrices import AxisMatrices, bands
from keras_heads.types import Array, Tensor

Scale = tuple[AxisMatrices, AxisMatrices]

STRIPS = 7


class _Strip(NamedTuple):
    """Some output columns at one scale."""

    taps: Array  # (x·j, w), cut to the input columns that it reads
    reads: slice
    covered: Array | None  # (x, y, 1, 1)


def folded(x: Tensor, kernel: Tensor, scales: Sequence[Scale], training: bool) -> Tensor:
    """Return the maximum response over `scales`, of which the first covers every position."""
    plan = _Plan(x.shape, kernel.shape, scales)
    images = ops.transpose(x, (2, 3, 1, 0))  # w c h n
    weights = ops.reshape(ops.transpose(kernel, (1, 2, 0, 3)), (-1, kernel.shape[3]))  # (j c i) f
    if training:
        return winner.with_gradient(plan.forward_and_backward)(images, weights)
    return plan.joined([winner.maximum(*strip) for strip in plan.responses(images, weights)])


class _Plan:
    def __init__(self, image: Sequence[int], kernel: Sequence[int], scales: Sequence[Scale]) -> None:
        _, self.h, self.w, self.c = image
        self.i, self.j, _, self.f = kernel
        self.y, self.x = (len(axis.taps) for axis in scales[0])
        self.down = [rows.taps.transpose(1, 0, 2).reshape(-1, self.h) for rows, _ in scales]  # (i y) h
        step = min(-(-self.x // STRIPS), 16)
        self.widths = [min(step, self.x - start) for start in range(0, self.x, step)]
        by_scale = [
            [
                _Strip(
                    columns.taps[block, :, reads].reshape(-1, reads.stop - reads.start),
                    reads,
                    None
                    if (mask := np.outer(columns.covered[block], rows.covered)).all() or k == 0
                    else mask[..., None, None],
                )
                for block, reads in bands(columns.taps, step)
            ]
            for k, (rows, columns) in enumerate(scales)
        ]
        self.strips = list(zip(*by_scale, strict=True))

    def rows(self, images: Tensor) -> list[Tensor]:
        """Apply each scale's vertical taps: w (c i y n)."""
        flat = ops.reshape(images, (self.w * self.c, self.h, -1))
        return [ops.reshape(ops.matmul(ops.cast(down, flat.dtype), flat), (self.w, -1)) for down in self.down]

    def patches(self, rows: Tensor, strip: _Strip) -> Tensor:
        """Apply a strip's horizontal taps: x (j c i) (y n)."""
        patches = ops.matmul(ops.cast(strip.taps, rows.dtype), rows[strip.reads])
        return ops.reshape(patches, (len(strip.taps) // self.j, self.j * self.c * self.i, -1))

    def responses(self, images: Tensor, weights: Tensor) -> Iterator[tuple[list[Tensor], list[Array | None]]]:
        rows = self.rows(images)
        for width, strips in zip(self.widths, self.strips, strict=True):
            products = [
                ops.matmul(ops.transpose(self.patches(r, s), (0, 2, 1)), weights)
                for r, s in zip(rows, strips, strict=True)
            ]
            yield [ops.reshape(p, (width, self.y, -1, self.f)) for p in products], [s.covered for s in strips]

    def joined(self, strips: list[Tensor]) -> Tensor:
        return ops.transpose(ops.concatenate(strips, axis=0), (2, 1, 0, 3))

    def forward_and_backward(self, images: Tensor, weights: Tensor) -> tuple[Tensor, Callable[[Tensor], Any]]:
        best, wins = zip(*(winner.contest(*strip) for strip in self.responses(images, weights)), strict=True)

        def backward(gradient: Tensor) -> tuple[Tensor, Tensor]:
            gradient = ops.transpose(ops.reshape(gradient, (-1, self.y, self.x, self.f)), (2, 1, 0, 3))
            # The patches are computed again instead of kept. Tying them to the gradient stops the
            # graph optimiser from merging them with the forward pass's.
            rows = self.rows(images + 0 * ops.sign(gradient[0, 0, 0, 0]))
            to_weights, to_patches = [], [[] for _ in rows]
            starts = np.cumsum([0, *self.widths]).tolist()
            for start, width, strips, won in zip(starts, self.widths, self.strips, wins, strict=False):
                shares = winner.route(gradient[start : start + width], won)
                for k, (share, strip) in enumerate(zip(shares, strips, strict=True)):
                    share = ops.reshape(share, (width, -1, self.f))
                    to_weights.append(ops.sum(ops.matmul(self.patches(rows[k], strip), share), axis=0))
                    to_patches[k].append((strip, share))
            to_images = [
                self.to_images(weights, down, parts) for down, parts in zip(self.down, to_patches, strict=True)
            ]
            return functools.reduce(ops.add, to_images), functools.reduce(ops.add, to_weights)

        return self.joined(list(best)), backward

    def to_images(self, weights: Tensor, down: Array, parts: list[tuple[_Strip, Tensor]]) -> Tensor:
        """Return one scale's share of the input's gradient. A compiled first layer never runs it."""
        total = 0
        for strip, share in parts:
            patches = ops.reshape(ops.matmul(weights, ops.transpose(share, (0, 2, 1))), (len(strip.taps), -1))
            rows = ops.matmul(ops.cast(strip.taps.T, share.dtype), patches)
            total += ops.pad(rows, ((strip.reads.start, self.w - strip.reads.stop), (0, 0)))
        flat = ops.matmul(ops.cast(down.T, weights.dtype), ops.reshape(total, (self.w * self.c, len(down), -1)))
        return ops.reshape(flat, (self.w, self.c, self.h, -1))
