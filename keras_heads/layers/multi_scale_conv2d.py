"""A convolution whose one kernel looks at the image at several scales."""

import functools
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_heads.layers.scale_geometry import Resampling, Window, plan_axis
from keras_heads.types import Tensor

DEFAULT_SCALES = (0.5, 2**-0.5, 1.0, 2**0.5, 2.0)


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

    def call(self, inputs: Tensor) -> Tensor:
        if self.scales == (1.0,):
            return super().call(inputs)
        x = inputs if self.data_format == "channels_last" else ops.transpose(inputs, (0, 2, 3, 1))
        windows = [Window(*v, self.padding, self.interpolation) for v in zip(self.kernel_size, self.strides, self.dilation_rate)]
        def resample(x, plan: Resampling, axis):
            w = ops.reshape(ops.cast(plan.weight, x.dtype), (2, -1) + (1,) * (3 - axis))
            return ops.take(x, plan.index[0], axis) * w[0] + ops.take(x, plan.index[1], axis) * w[1]
        out = []
        for s in self.scales:
            r, c = (plan_axis(ops.shape(x)[a + 1], s, windows[a]) for a in (0, 1))
            y = ops.conv(resample(resample(x, r.forward, 1), c.forward, 2), self.kernel, dilation_rate=self.dilation_rate)
            y = resample(resample(y, r.back, 1), c.back, 2)
            y = self.activation(y + self.bias if self.use_bias else y)
            if s != self.scales[-1]:
                y = ops.where(ops.logical_and(r.covered[:, None, None], c.covered[:, None]), y, float("-inf"))
            out.append(y)
        y = functools.reduce(ops.maximum, out)
        return y if self.data_format == "channels_last" else ops.transpose(y, (0, 3, 1, 2))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "scales": self.scales, "interpolation": self.interpolation}
