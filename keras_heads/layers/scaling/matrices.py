"""One axis at one scale as matrices, for inputs of known size.

Resizing and shifting are linear and separable, so for each kernel tap "resize, shift, resize back"
is one banded matrix an axis.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from keras_heads.layers.scaling.geometry import Resampling, Window, plan_axis
from keras_heads.types import Array


class Stencil(NamedTuple):
    """Taps that are the same at every position: an ordinary convolution with a derived kernel.

    Attributes:
        mix: `(derived size, kernel size)`, each tap's share in each of the derived kernel's taps.
        margins: The zeros to add before and after the input. A negative number crops.
    """

    mix: Array
    margins: tuple[int, int]


class AxisMatrices(NamedTuple):
    """`geometry.Axis` as dense matrices, with `taps[o, t, i]`: input i's share in tap t of output o."""

    forward: Array
    back: Array
    covered: Array
    taps: Array
    stencil: Stencil | None


@functools.lru_cache(maxsize=256)
def axis_matrices(length: int, scale: float, window: Window) -> AxisMatrices:
    """Return the matrices for an axis of `length` pixels."""
    axis = plan_axis(length, scale, window)
    forward = _dense(axis.forward, length)
    reach = len(forward) - (window.size - 1) * window.dilation
    back = _dense(axis.back, (reach - 1) // window.stride + 1)
    shifts = range(0, window.size * window.dilation, window.dilation)
    taps = np.stack([back @ forward[shift : shift + reach : window.stride] for shift in shifts], axis=1)
    return AxisMatrices(forward, back, axis.covered, taps, _stencil(taps, window.stride))


def coverage(rows: AxisMatrices, columns: AxisMatrices) -> Array | None:
    """Return where a scale has a response, shaped (rows, columns, 1); or `None` for everywhere."""
    mask = np.outer(rows.covered, columns.covered)[..., None]
    return None if mask.all() else mask


def bands(matrix: Array, rows: int) -> Iterator[tuple[slice, slice]]:
    """Yield the rows of a banded matrix `rows` at a time, each with the columns that it uses."""
    for start in range(0, len(matrix), rows):
        block = slice(start, start + rows)
        used = np.flatnonzero(matrix[block].reshape(-1, matrix.shape[-1]).any(axis=0))
        yield block, slice(int(used[0]), int(used[-1]) + 1) if len(used) else slice(0, 1)


def _dense(resampling: Resampling, length: int) -> Array:
    matrix = np.zeros((resampling.index.shape[1], length), "float32")
    for index, weight in zip(resampling.index, resampling.weight, strict=True):
        matrix[np.arange(len(matrix)), index] += np.where(weight < 1e-7, 0, weight)
    return matrix


def _stencil(taps: Array, stride: int) -> Stencil | None:
    outputs, size, length = taps.shape
    position, tap, pixel = np.nonzero(taps)
    if not len(pixel):
        return None
    offsets = pixel - position * stride
    first, width = int(offsets.min()), int(np.ptp(offsets)) + 1
    mix = np.zeros((width, size), "float32")
    mix[offsets - first, tap] = taps[position, tap, pixel]
    pixels = np.arange(outputs)[:, None] * stride + first + np.arange(width)
    found = np.take_along_axis(taps, np.clip(pixels, 0, length - 1)[:, None], axis=2)
    inside = ((pixels >= 0) & (pixels < length))[:, None]
    if np.abs((found - mix.T) * inside).max() > 1e-6:
        return None
    return Stencil(mix, (-first, int(pixels[-1, -1]) + 1 - length))
