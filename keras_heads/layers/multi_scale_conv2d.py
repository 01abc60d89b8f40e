"""A convolution whose one kernel looks at the image at several scales."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_heads.layers.scaling import choice, responses, winner
from keras_heads.layers.scaling.folding import folded
from keras_heads.layers.scaling.geometry import Window, plan_axis
from keras_heads.layers.scaling.matrices import axis_matrices, coverage
from keras_heads.layers.scaling.sharing import shared
from keras_heads.types import Tensor

DEFAULT_SCALES = (0.5, 2**-0.5, 1.0, 2**0.5, 2.0)
RISING = ("linear", "relu", "relu6", "leaky_relu", "elu", "selu", "sigmoid", "tanh", "softplus")


@keras.saving.register_keras_serializable("keras_heads")
class MultiScaleConv2D(keras.layers.Conv2D):
    """Computes `y = max_s act(T_s⁻¹(W * T_s(x) + b))`, where `T_s` resizes by s (Kanazawa et al. 2014).

    It has `Conv2D`'s arguments, weights and output shape, and with `scales=(1,)` it is `Conv2D`.
    The gradient goes to the winning scale. With "valid" padding a scale below 1 has no response
    near the border and takes no part there; the largest scale always takes part.

    Args:
        filters, kernel_size: As in `Conv2D`, like all further arguments.
        scales: The factors by which the image is resized. A factor of 0.5 finds patterns twice
            the kernel's size.
        interpolation: `"bilinear"` or `"nearest"`.

    Example:
        >>> MultiScaleConv2D(8, 3, scales=(0.5, 1, 2), padding="same")(keras.Input((28, 28, 1))).shape
        (None, 28, 28, 8)
    """

    def __init__(
        self,
        filters: int,
        kernel_size: int | Sequence[int],
        scales: Sequence[float] = DEFAULT_SCALES,
        interpolation: str = "bilinear",
        **kwargs: Any,
    ) -> None:
        super().__init__(filters, kernel_size, **kwargs)
        if not hasattr(scales, "__len__") or not len(scales) or not all(1 / 16 <= s <= 16 for s in scales):
            raise ValueError(f"`scales` must be a sequence of factors from 1/16 to 16. Received: scales={scales!r}")
        if interpolation not in ("bilinear", "nearest"):
            raise ValueError(
                f'`interpolation` must be "bilinear" or "nearest". Received: interpolation={interpolation!r}'
            )
        self.scales = tuple(sorted({float(scale) for scale in scales}))
        self.interpolation = interpolation

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if self.scales == (1.0,):
            return super().call(inputs)
        last = self.data_format == "channels_last"
        x = inputs if last else ops.transpose(inputs, (0, 2, 3, 1))
        kernel = ops.cast(self.kernel, x.dtype)
        scales = self.scales[::-1]  # the largest covers every position, so it goes first
        settings = zip(self.kernel_size, self.strides, self.dilation_rate, strict=True)
        windows = [Window(*axis, self.padding, self.interpolation) for axis in settings]
        known = all(isinstance(side, int) for side in x.shape[1:3])
        lengths = x.shape[1:3] if known else ops.shape(x)[1:3]
        plan: Any = axis_matrices if known else plan_axis
        axes = [tuple(plan(n, scale, w) for n, w in zip(lengths, windows, strict=True)) for scale in scales]
        # A rising activation keeps the order of the scales, so it is applied once, to the winner.
        rising = getattr(self.activation, "__name__", "") in RISING

        methods = ["gathered"] * len(axes)
        if known:
            adjacent = self.strides == self.dilation_rate == (1, 1) and self.compute_dtype in ("float32", "float64")
            methods = choice.methods(axes, tuple(kernel.shape), self.groups, rising, adjacent, bool(training))
        outputs: list[Tensor] = []
        covered: list[Tensor | None] = []
        for k, ((rows, columns), name) in enumerate(zip(axes, methods, strict=True)):
            if name == "gathered":
                y = responses.gathered(x, kernel, rows, columns, self.strides, self.dilation_rate)
            elif name == "resized":
                y = responses.resized(x, kernel, rows, columns, self.strides, self.dilation_rate, bool(training))
            elif name in ("tiled", "patched"):
                y = getattr(responses, name)(x, kernel, rows, columns, bool(training))
            elif name == "derived":
                y = responses.derived(x, kernel, rows.stencil, columns.stencil, self.strides)
            elif k == methods.index(name):
                together = [pair for pair, other in zip(axes, methods, strict=True) if other == name]
                y = (folded if name == "folded" else shared)(x, kernel, together, bool(training))
            else:
                continue
            outputs.append(y if rising else self._activate(y))
            if k == 0 or self.padding == "same":
                covered.append(None)
            elif known:
                covered.append(coverage(rows, columns))
            else:
                covered.append(ops.logical_and(rows.covered[:, None, None], columns.covered[:, None]))
        y = (winner.training_maximum if training else winner.maximum)(outputs, covered)
        y = self._activate(y) if rising else y
        return y if last else ops.transpose(y, (0, 3, 1, 2))

    def _activate(self, y: Tensor) -> Tensor:
        return self.activation(y + ops.cast(self.bias, y.dtype) if self.use_bias else y)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "scales": self.scales, "interpolation": self.interpolation}
