"""Winograd's short convolutions (Lavin and Gray 2016), merged into the resizes of one axis.

A tile of m responses to k taps takes m + k − 1 multiplications in place of m·k, between a linear
map of the input and one of the result. A resize is a linear map too, so one matrix does both.
"""

from typing import NamedTuple

import numpy as np

from keras_heads.layers.scaling.matrices import AxisMatrices
from keras_heads.types import Array

TILE = 4
POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # with infinity; further points would cost float32 too many digits
SIZES = range(3, len(POINTS) + 3 - TILE)


class Tiles(NamedTuple):
    """One axis at one scale, at stride 1 and without dilation.

    Attributes:
        forward: `(tiles · points, input's length)`.
        kernel: `(points, kernel size)`.
        back: `(output's length, tiles · points)`.
    """

    forward: Array
    kernel: Array
    back: Array


def tiles(axis: AxisMatrices) -> Tiles:
    """Return the matrices for an axis whose kernel size is one of `SIZES`."""
    size = axis.taps.shape[1]
    points = TILE + size - 1

    def values(degrees: int) -> Array:
        """From a polynomial's coefficients to its values at the points."""
        return np.vstack([np.vander(POINTS[: points - 1], degrees, increasing=True), np.eye(degrees)[-1]])

    spare = -axis.back.shape[1] % TILE
    forward, back = np.pad(axis.forward, ((0, spare), (0, 0))), np.pad(axis.back, ((0, 0), (0, spare)))
    starts, inverse = range(0, back.shape[1], TILE), np.linalg.inv(values(points)).T
    return Tiles(
        np.vstack([inverse @ forward[start : start + points] for start in starts]).astype("float32"),
        values(size).astype("float32"),
        np.hstack([back[:, start : start + TILE] @ values(TILE).T for start in starts]).astype("float32"),
    )
