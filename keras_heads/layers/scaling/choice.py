"""Which method computes a scale, from an estimate of each one's cost."""

from keras_heads.layers.scaling.folding import strip_width
from keras_heads.layers.scaling.matrices import AxisMatrices
from keras_heads.layers.scaling.responses import DENSE_LIMIT

MEMORY = 25  # multiplications that take as long as writing a number and reading it again


def method(rows: AxisMatrices, columns: AxisMatrices, kernel: tuple[int, ...], can_fold: bool) -> str:
    """Return "derived", "folded" or "resized". The costs are multiplications for each output position."""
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
    if can_fold:
        reads = min(w, strip_width(x) * w / x + j / max(responses, 0.1) ** 0.5 + 1)
        inputs = i * channels * (reads / strip_width(x) * MEMORY + w / x * (side + 2 * MEMORY))
        costs["folded"] = i * reads * channels * filters + inputs + MEMORY * filters
    return min(costs, key=costs.__getitem__)
