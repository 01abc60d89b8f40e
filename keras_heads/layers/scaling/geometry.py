"""Where a multi-scale convolution reads and writes, one axis and one scale at a time."""

from typing import Any, NamedTuple

import numpy as np
from keras import ops

from keras_heads.types import Tensor

TIE = 1e-3  # positions closer than this, in pixels, count as equal


class Window(NamedTuple):
    """A convolution's settings along one axis."""

    size: int
    stride: int
    dilation: int
    padding: str
    interpolation: str


class Resampling(NamedTuple):
    """A resize along one axis: `out[j] = Σ_t weight[t, j] · in[index[t, j]]`, for t in 0, 1."""

    index: Tensor
    weight: Tensor


class Axis(NamedTuple):
    """One axis at one scale.

    Attributes:
        forward: From the input to the rescaled image, padding included.
        back: From that image's "valid" convolution to the output's positions.
        covered: Whether the scale has a response at each output position.
    """

    forward: Resampling
    back: Resampling
    covered: Tensor


def plan_axis(length: Tensor, scale: float, window: Window) -> Axis:
    """Lay out one axis of `length` pixels: in NumPy if the length is known, else as tensors.

    The image is rescaled by exactly `scale` about its centre. With "same" padding it is zero
    outside at every scale; with "valid" padding a scale below 1 leaves the border uncovered.
    """
    xp: Any = np if isinstance(length, int) else ops
    n = float(length) if xp is np else ops.cast(length, "float32")
    span = (window.size - 1) * window.dilation
    if window.padding == "same":
        outputs = xp.ceil(n / window.stride)
        before = xp.floor(xp.maximum((outputs - 1) * window.stride + span + 1 - n, 0.0) / 2)
    else:
        outputs, before = xp.floor((n - span - 1) / window.stride) + 1, 0.0
    scaled = xp.maximum(xp.floor(n * scale + 0.5 + TIE), 1.0)

    centres = _count(xp, outputs) * window.stride + span / 2 - before
    starts = (centres - (n - 1) / 2) * scale + (scaled - 1) / 2 - span / 2
    last = scaled - span - 1  # the last window that fits in the rescaled image
    covered = xp.logical_and(xp.abs(starts - last / 2) < last / 2 + 0.5 + TIE, last >= 0)
    if window.padding == "same":
        covered = xp.ones_like(covered)
    else:
        starts = xp.clip(starts, 0.0, xp.maximum(last, 0.0))

    first = xp.floor(xp.min(starts) + TIE)
    steps = (starts - first) / window.stride
    responses = xp.ceil(xp.max(steps) - TIE) + 1
    sources = (first + _count(xp, (responses - 1) * window.stride + span + 1) - (scaled - 1) / 2) / scale + (n - 1) / 2
    if window.padding == "valid":
        sources = xp.clip(sources, 0.0, n - 1)
    return Axis(
        _resampling(xp, sources, n, window.interpolation),
        _resampling(xp, xp.clip(steps, 0.0, responses - 1), responses, window.interpolation),
        covered,
    )


def _count(xp: Any, stop: Tensor) -> Tensor:
    return np.arange(stop) if xp is np else ops.arange(stop, dtype="float32")


def _resampling(xp: Any, positions: Tensor, length: Tensor, interpolation: str) -> Resampling:
    below = xp.floor(positions)
    above = positions - below
    if interpolation == "nearest":
        # A position halfway between two pixels takes both; either alone would shift the image.
        above = xp.where(xp.abs(above - 0.5) < TIE, 0.5, xp.round(above))
    index = xp.stack([below, below + 1])
    inside = xp.clip(index, 0.0, length - 1)
    weight = xp.where(index == inside, xp.stack([1 - above, above]), 0.0)
    return Resampling(inside.astype("int32") if xp is np else ops.cast(inside, "int32"), weight)
