"""Random affine distortions, as one resampling of a batch."""

import math
from dataclasses import dataclass

from keras import ops

from keras_heads.types import Tensor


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

    def __call__(self, images: Tensor, seed: Tensor) -> Tensor:
        """Distort a float32 batch. The same `seed`, two integers, gives the same result."""
        import tensorflow as tf

        height, width = images.shape[1:3]
        u = tf.unstack(tf.random.stateless_uniform((7, tf.shape(images)[0]), seed, -1.0, 1.0), 7)
        size, squeeze = (1 + self.scale) ** u[0], (1 + self.squeeze) ** u[1]
        across, down = size * squeeze * (tf.where(u[2] < 0, -1.0, 1.0) if self.flip else 1.0), size / squeeze
        cos, sin = (f(math.radians(self.rotation) * u[3]) for f in (tf.cos, tf.sin))
        shear = self.shear * u[4]
        a, b, c, d = across * cos, across * (shear * cos - sin), down * sin, down * (shear * sin + cos)
        dx, dy = (
            tf.round((round(self.shift * side) + 0.499) * v) if self.whole_pixels else self.shift * side * v
            for side, v in ((width, u[5]), (height, u[6]))
        )
        x, y = (width - 1) / 2, (height - 1) / 2
        matrices = tf.stack([a, b, x - a * x - b * y + dx, c, d, y - c * x - d * y + dy, 0 * a, 0 * a], axis=1)
        interpolation, fill = ("nearest", "constant") if self.whole_pixels else ("bilinear", "nearest")
        return ops.image.affine_transform(images, matrices, interpolation, fill, data_format="channels_last")


DISTORTIONS = {
    "none": None,
    "flip": Distortion(flip=True, whole_pixels=True),
    "crop": Distortion(shift=0.125, flip=True, whole_pixels=True),
    "affine": Distortion(shift=0.06, scale=0.1, squeeze=0.08, shear=0.15, rotation=8),
}
"""The distortions that a recipe can name."""
