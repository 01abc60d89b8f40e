"""What each method costs for one image, in multiplications of a large matrix product."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from keras_heads.layers.scaling import folding, products, winograd
from keras_heads.layers.scaling.matrices import AxisMatrices, bands
from keras_heads.types import Array

type Scale = tuple[AxisMatrices, AxisMatrices]


class Prices(NamedTuple):
    """A device's prices, in such multiplications.

    Attributes:
        convolve: A multiplication in a convolution.
        resize: A multiplication in a resize.
        call: Each of the many small products of a resize.
        write: A number that is written and read again.
        contest: A response in a strip or a part, until the maximum is taken.
    """

    convolve: float
    resize: float
    call: float
    write: float
    contest: float


@dataclass
class Costs:
    """The estimates for one layer. Each method's is the function of its name."""

    prices: Prices
    kernel: tuple[int, ...]
    groups: int
    training: bool

    def __post_init__(self) -> None:
        self.i, self.j, self.depth, self.filters = self.kernel
        self.channels = self.depth * self.groups
        # How often the work before and after the kernel is done. An image needs no gradient.
        self.before = 2 if self.training and self.channels > 3 else 1
        self.after = 2 if self.training else 1

    def total(self, scales: Sequence[Scale], plan: Sequence[str]) -> float:
        """Return the cost of computing each scale by its method in `plan`, and of joining the results."""
        joining = self.after * _outputs(*scales[0]) * self.filters * self.prices.write
        if plan[0] == "shared":
            return self.shared(scales) + joining
        maps = sum(name != "folded" for name in plan) + 2 * ("folded" in plan)
        return sum(getattr(self, name)(*scale) for name, scale in zip(plan, scales, strict=True)) + (maps - 1) * joining

    def derived(self, rows: AxisMatrices, columns: AxisMatrices) -> float:
        assert rows.stencil and columns.stencil
        return self._convolution(_outputs(rows, columns), len(rows.stencil.mix) * len(columns.stencil.mix))

    def resized(self, rows: AxisMatrices, columns: AxisMatrices) -> float:
        return (
            self.before * self._resize(rows.forward, columns.forward, self.channels)
            + self._convolution(rows.back.shape[1] * columns.back.shape[1], self.i * self.j)
            + self.after * self._resize(rows.back, columns.back, self.filters)
        )

    def tiled(self, rows: AxisMatrices, columns: AxisMatrices) -> float:
        forward, _, back = winograd.tiles(rows)
        inputs, responses = len(forward) * len(columns.forward), len(forward) * columns.back.shape[1]
        return (
            self.before * self._resize(forward, columns.forward, self.channels)
            + self._convolution(responses, self.j)
            + self.after * self._resize(back, columns.back, self.filters)
            + self.after * (inputs * self.channels + responses * self.filters) * self.prices.write
        )

    def patched(self, rows: AxisMatrices, columns: AxisMatrices) -> float:
        across = columns.taps.reshape(-1, columns.taps.shape[2])
        patches = self._tapped(rows, columns) + self._product(across, len(rows.taps), self.i * self.channels)
        positions = _outputs(rows, columns)
        return (
            self.before * patches
            + self._times_kernel(positions, self.i * self.j * self.depth, self.filters)
            + self.after * positions * self.filters * self.prices.write
        )

    def folded(self, rows: AxisMatrices, columns: AxisMatrices) -> float:
        step = folding.strip_width(len(columns.taps))
        reach = [reads.stop - reads.start for _, reads in bands(columns.taps, step)]
        positions, window = len(rows.taps) * len(reach), max(reach) * self.i * self.depth
        return (
            self.before * self._tapped(rows, columns)
            + self._times_kernel(positions, window, step * self.filters)
            + positions * window * self.prices.write / 2
            + (self.before - 1) * positions * columns.taps.shape[2] * self.i * self.depth * self.prices.write
            + self.after * _outputs(rows, columns) * self.filters * self.prices.contest
        )

    def shared(self, scales: Sequence[Scale]) -> float:
        (y, _, h), (x, _, w) = (axis.taps.shape for axis in scales[0])
        taps, halfway, prices = self.i * self.j * self.filters, x * self.i * h * self.filters, self.prices
        resampling = halfway * (w * self.j + y * prices.resize + prices.write)
        return self._times_kernel(h * w, self.depth, taps) + self.after * (
            2 * h * w * taps * prices.write + len(scales) * (resampling + x * y * self.filters * prices.contest)
        )

    def _times_kernel(self, positions: int, window: float, filters: int) -> float:
        return (self.before + self.after - 1) * positions * window * filters

    def _convolution(self, positions: int, taps: int) -> float:
        window = taps * (self.depth + 2 / self.depth)  # one or two channels run far below full speed
        product = self._times_kernel(positions, window, self.filters) * self.prices.convolve
        return product + self.after * positions * self.filters * self.prices.write

    def _tapped(self, rows: AxisMatrices, columns: AxisMatrices) -> float:
        """The vertical taps applied to the input, and then moved beside the channels."""
        down, inner = rows.taps.reshape(-1, rows.taps.shape[2]), columns.taps.shape[2] * self.channels
        return self._product(down, 1, inner) + len(down) * inner * self.prices.write

    def _resize(self, down: Array, across: Array, channels: int) -> float:
        width = across.shape[1] if len(down) < down.shape[1] else len(across)
        return self._product(down, 1, width * channels) + self._product(across, min(down.shape), channels)

    def _product(self, matrix: Array, outer: int, inner: int) -> float:
        blocks, (rows, columns) = products.blocks(matrix), matrix.shape
        moved = rows + (rows + columns) * ((len(blocks) > 1) + (inner < products.NARROW))
        each = sum(matrix[block].size for block in blocks) * self.prices.resize + moved * self.prices.write
        return outer * inner * each + len(blocks) * (1 if inner < products.NARROW else outer) * self.prices.call


def _outputs(rows: AxisMatrices, columns: AxisMatrices) -> int:
    return len(rows.taps) * len(columns.taps)
