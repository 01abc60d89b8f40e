"""Random affine distortions, as one resampling of a batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from keras import ops

from keras_heads.types import Array, Tensor


@dataclass(frozen=True)
class Distortion:
    """The largest size of each random change. Each is drawn uniformly, for each image.

    Args:
        shift: As a share of the image's side.
        scale: As a share of its size.
        squeeze: Widening that flattens by as much, as a share.
        shear: Horizontal movement for each row from the centre.
        rotation: In degrees.
        flip: Whether half the images are mirrored left to right.
        whole_pixels: Whether shifts are rounded and the gap is black, as when padding and cropping.
            Otherwise the border's pixels are repeated.

    Example:
        >>> pad_4_crop_and_flip = Distortion(shift=4 / 32, flip=True, whole_pixels=True)
    """

    shift: float = 0.0
    scale: float = 0.0
    squeeze: float = 0.0
    shear: float = 0.0
    rotation: float = 0.0
    flip: bool = False
    whole_pixels: bool = False

    def __call__(self, images: Tensor, seed: Any) -> Tensor:
        """Distort a float32 batch. The same `seed`, one or more integers, gives the same result."""
        return self.apply(images, self.draw(images.shape, np.random.default_rng(seed)))

    def draw(self, shape: Sequence[int], rng: np.random.Generator) -> Array:
        """Return a random transform, as `apply` takes it, for each image in a batch of `shape`."""
        count, height, width = shape[:3]
        u = rng.uniform(-1, 1, (7, count))
        size, squeeze = (1 + self.scale) ** u[0], (1 + self.squeeze) ** u[1]
        across, down = size * squeeze * np.where(self.flip & (u[2] < 0), -1, 1), size / squeeze
        cos, sin = (f(np.radians(self.rotation) * u[3]) for f in (np.cos, np.sin))
        shear = self.shear * u[4]
        a, b, c, d = across * cos, across * (shear * cos - sin), down * sin, down * (shear * sin + cos)
        dx, dy = (
            np.round((round(self.shift * side) + 0.499) * v) if self.whole_pixels else self.shift * side * v
            for side, v in ((width, u[5]), (height, u[6]))
        )
        x, y = (width - 1) / 2, (height - 1) / 2
        columns = [a, b, x - a * x - b * y + dx, c, d, y - c * x - d * y + dy, 0 * a, 0 * a]
        return np.stack(columns, axis=1).astype("float32")

    def apply(self, images: Tensor, transforms: Tensor) -> Tensor:
        """Resample a float32 batch."""
        interpolation, fill = ("nearest", "constant") if self.whole_pixels else ("bilinear", "nearest")
        return ops.image.affine_transform(images, transforms, interpolation, fill, data_format="channels_last")


DISTORTIONS = {
    "none": None,
    "flip": Distortion(flip=True, whole_pixels=True),
    "crop": Distortion(shift=0.125, flip=True, whole_pixels=True),
    "affine": Distortion(shift=0.06, scale=0.1, squeeze=0.08, shear=0.15, rotation=8),
}
"""The distortions that a recipe can name."""
