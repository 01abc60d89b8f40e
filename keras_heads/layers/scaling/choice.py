"""Which method computes each scale, from an estimate of each one's cost on a CPU.

The costs are multiplications for each output position. Their constants were fitted to timings.
"""

from collections.abc import Sequence

from keras_heads.layers.scaling.folding import strip_width
from keras_heads.layers.scaling.matrices import AxisMatrices
from keras_heads.layers.scaling.responses import DENSE_LIMIT

MEMORY = 25  # multiplications that take as long as writing a number and reading it again
FEW_CHANNELS = 8


def methods(
    scales: Sequence[tuple[AxisMatrices, AxisMatrices]],
    kernel: tuple[int, ...],
    groups: int,
    rising: bool,
    training: bool,
) -> list[str]:
    """Return "derived", "folded", "resized" or "shared" for each scale.

    Folded and shared take the maximum themselves, before the activation, so that must be `rising`.
    """
    costs = [_costs(rows, columns, kernel, rising and groups == 1, training) for rows, columns in scales]
    if rising and _shared_cost(*scales[0], kernel, len(scales), training) < sum(min(c.values()) for c in costs):
        return ["shared"] * len(scales)
    chosen = [min(cost, key=cost.__getitem__) for cost in costs]
    if chosen.count("folded") == 1:  # folding pays by letting scales compete in cache, so it needs two
        lone = chosen.index("folded")
        chosen[lone] = min((name for name in costs[lone] if name != "folded"), key=costs[lone].__getitem__)
    return chosen


def _costs(
    rows: AxisMatrices, columns: AxisMatrices, kernel: tuple[int, ...], can_fold: bool, training: bool
) -> dict[str, float]:
    i, j, channels, filters = kernel
    (y, _, h), (x, _, w) = rows.taps.shape, columns.taps.shape
    width = channels + 2 / channels  # convolutions over one or two channels run far below full speed
    side = min(max(h, w), DENSE_LIMIT)
    responses = rows.back.shape[1] * columns.back.shape[1] / (y * x)
    pixels = len(rows.forward) * len(columns.forward) / (y * x)
    resizes = (filters * (responses + responses**0.5 + 1) + channels * (pixels + pixels**0.5)) * (side + MEMORY)
    costs = {"resized": responses * i * j * width * filters + 2 * resizes + 4 * MEMORY * filters}
    if rows.stencil and columns.stencil:
        costs["derived"] = (len(rows.stencil.mix) * len(columns.stencil.mix) * width + 4 * MEMORY) * filters
    if can_fold and channels <= FEW_CHANNELS:
        reads = min(w, strip_width(x) * w / x + j / max(responses, 0.1) ** 0.5 + 1)
        inputs = i * channels * (reads / strip_width(x) * MEMORY + w / x * (side + 2 * MEMORY))
        costs["folded"] = (i * reads * channels * filters + inputs + MEMORY * filters) * (0.7 if training else 1)
    return costs


def _shared_cost(
    rows: AxisMatrices, columns: AxisMatrices, kernel: tuple[int, ...], scales: int, training: bool
) -> float:
    i, j, channels, filters = kernel
    (y, _, h), (x, _, w) = rows.taps.shape, columns.taps.shape
    products = h * w / (y * x) * i * j * (channels + 4 * MEMORY)
    resampling = i * h / y * (w * j + 4 * MEMORY) + i * h + 4 * MEMORY
    return filters * (products + scales * resampling) * (0.6 if training else 1)
