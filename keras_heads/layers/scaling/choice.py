"""Which method computes each scale: the cheapest by estimate, on the device at hand."""

from collections.abc import Sequence

from keras_heads.layers.scaling import device, winograd
from keras_heads.layers.scaling.costs import Costs, Prices, Scale
from keras_heads.layers.scaling.matrices import AxisMatrices

CPU = Prices(convolve=1.1, resize=1.4, call=7000, write=32, contest=38)  # fitted with oneDNN and without
ACCELERATOR = Prices(convolve=1, resize=1, call=0, write=300, contest=300)  # estimated, not fitted
FEW_CHANNELS = 8
FEW_GROUPS = 4  # each is several nodes of the graph
MOST_PATCHES = 4  # times the numbers in the rescaled image and its response


def methods(
    scales: Sequence[Scale], kernel: tuple[int, ...], groups: int, rising: bool, adjacent: bool, training: bool
) -> list[str]:
    """Return the name of a method for each scale.

    Args:
        scales, kernel, groups, training: The layer's matrices, its kernel's shape, and so on.
        rising: Whether the maximum may come before the activation, as in "folded" and "shared".
        adjacent: Whether the layer has no stride or dilation and computes in full precision, as "tiled" needs.
    """
    accelerated = device.accelerated()
    costs = Costs(ACCELERATOR if accelerated else CPU, kernel, groups, training)
    # Tiles magnify rounding errors, so they stay out of exports, which may be quantised.
    tiles = adjacent and training and not accelerated and kernel[0] in winograd.SIZES

    def cheapest(rows: AxisMatrices, columns: AxisMatrices, fold: bool) -> str:
        allowed = {
            "derived": bool(rows.stencil and columns.stencil),
            "resized": True,
            "tiled": tiles,
            "patched": groups <= FEW_GROUPS and _patches(rows, columns, kernel, groups) <= MOST_PATCHES,
            "folded": fold,
        }
        return min(filter(allowed.get, allowed), key=lambda name: getattr(costs, name)(rows, columns))

    plans = [[cheapest(*scale, fold=False) for scale in scales]]
    if rising:
        plans.append(["shared"] * len(scales))
    if rising and groups == 1 and kernel[2] <= FEW_CHANNELS:
        plans += [["folded"] * len(scales), [cheapest(*scale, fold=True) for scale in scales]]
    return min(plans, key=lambda plan: costs.total(scales, plan))


def _patches(rows: AxisMatrices, columns: AxisMatrices, kernel: tuple[int, ...], groups: int) -> float:
    i, j, channels, filters = *kernel[:2], kernel[2] * groups, kernel[3]
    maps = len(rows.forward) * len(columns.forward) * channels + rows.back.shape[1] * columns.back.shape[1] * filters
    return len(rows.taps) * len(columns.taps) * i * j * channels / maps
