"""The layers that are particular to LeNet-5 (LeCun et al. 1998). All are channels-last."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_heads.types import Array, Shape, Tensor

C3_TABLE = tuple(
    tuple(map(int, maps))
    for maps in "012 123 234 345 045 015 0123 1234 2345 0345 0145 0125 0134 1245 0235 012345".split()  # noqa: SIM905
)

# The digits 0 to 9 side by side, each 7 wide and 12 high.
DIGITS = """
..###.. ...##.. .#####. ####### ....##. ####### ..####. ####### .#####. .#####.
.##.##. ..###.. ##...## .....## ...###. ##..... .##.... ####### ##...## ##...##
##...## .####.. .....## ....##. ..####. ##..... ##..... .....## ##...## ##...##
##...## ...##.. .....## ...##.. .##.##. ##..... ##..... ....##. ##...## ##...##
##...## ...##.. ....##. ..####. ##..##. ######. ######. ....##. .#####. ##..###
##...## ...##.. ...##.. .....## ##..##. .....## ###..## ...##.. .#####. .######
##...## ...##.. ..##... .....## ####### .....## ##...## ...##.. ##...## .....##
##...## ...##.. .##.... .....## ####### .....## ##...## ..##... ##...## .....##
##...## ...##.. ##..... .....## ....##. .....## ##...## ..##... ##...## .....##
##...## ...##.. ##..... ##...## ....##. ##...## ##...## ..##... ##...## ....##.
.##.##. ...##.. ####### ##...## ....##. ##...## ##...## ..##... ##...## ...##..
..###.. .###### ####### .#####. ....##. .#####. .#####. ..##... .#####. .###...
"""


def digit_bitmaps() -> Array:
    """Return `(10, 84)`: a stylised image of each digit, +1 for ink and −1 for paper."""
    rows = [[list(cell) for cell in line.split()] for line in DIGITS.strip().splitlines()]
    return np.where(np.array(rows) == "#", 1.0, -1.0).transpose(1, 0, 2).reshape(10, 84).astype("float32")


def fan_in_uniform(fan_in: int) -> keras.initializers.Initializer:
    """Return a uniform initialiser with a deviation of 1/√fan-in.

    From the paper's ±2.4/fan-in the first curvatures are near zero, and the first pass saturates every unit.
    """
    return keras.initializers.RandomUniform(-((3 / fan_in) ** 0.5), (3 / fan_in) ** 0.5)


@keras.saving.register_keras_serializable("keras_heads")
def scaled_tanh(a: Tensor) -> Tensor:
    """Return `1.7159·tanh(2a/3)`, which maps ±1 to ±1."""
    return 1.7159 * ops.tanh(a * (2 / 3))


@keras.saving.register_keras_serializable("keras_heads")
class Subsampling(keras.layers.Layer):
    """Sums each 2×2 block, then applies a trainable coefficient and bias for each map."""

    def build(self, input_shape: Shape) -> None:
        self.coefficient = self.add_weight(input_shape[-1:], keras.initializers.Constant(0.25), name="coefficient")
        self.bias = self.add_weight(input_shape[-1:], "zeros", name="bias")

    def call(self, inputs: Tensor) -> Tensor:
        return 4 * ops.average_pool(inputs, 2, 2, data_format="channels_last") * self.coefficient + self.bias

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], *(side and side // 2 for side in input_shape[1:3]), input_shape[3])


@keras.saving.register_keras_serializable("keras_heads")
class TableConv2D(keras.layers.Layer):
    """A "valid" convolution in which each output map reads only some input maps, and has weights for only those.

    Args:
        table: For each output map, the input maps that it reads. By default LeNet-5's C3.
        kernel_size: The side of the square kernel.
    """

    def __init__(self, table: Sequence[Sequence[int]] = C3_TABLE, kernel_size: int = 5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.table = tuple(tuple(maps) for maps in table)
        self.kernel_size = kernel_size

    def build(self, input_shape: Any) -> None:
        if not all(0 <= source < input_shape[-1] for maps in self.table for source in maps):
            raise ValueError(f"The table names an input map that is not there. Received: input_shape={input_shape}")
        cells = [source * len(self.table) + target for target, maps in enumerate(self.table) for source in maps]
        self.spread = np.eye(input_shape[-1] * len(self.table), dtype="float32")[cells]
        area = self.kernel_size**2
        fan_in = area * len(cells) // len(self.table)
        self.kernel = self.add_weight((area, len(cells)), fan_in_uniform(fan_in), name="kernel")
        self.bias = self.add_weight((len(self.table),), "zeros", name="bias")

    def call(self, inputs: Tensor) -> Tensor:
        full = ops.matmul(self.kernel, ops.cast(self.spread, inputs.dtype))
        kernel = ops.reshape(full, (self.kernel_size, self.kernel_size, -1, len(self.table)))
        return ops.conv(inputs, kernel, data_format="channels_last") + self.bias

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        sides = (side and side - self.kernel_size + 1 for side in input_shape[1:3])
        return (input_shape[0], *sides, len(self.table))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "table": self.table, "kernel_size": self.kernel_size}


@keras.saving.register_keras_serializable("keras_heads")
class RBFOutput(keras.layers.Layer):
    """Scores each digit by minus the squared distance from F6's 84 values to that digit's fixed bitmap.

    The paper's outputs are the distances. Negated, the largest wins, as Keras's metrics expect.
    """

    def call(self, inputs: Tensor) -> Tensor:
        return -ops.sum(ops.square(ops.expand_dims(inputs, 1) - ops.cast(digit_bitmaps(), inputs.dtype)), axis=-1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if input_shape[-1] != 84:
            raise ValueError(f"RBFOutput reads 84 values. Received: input_shape={input_shape}")
        return (input_shape[0], 10)
