"""Image files decoded inside a TensorFlow graph, as `data.images.read` does it with Pillow."""

from keras_heads.types import Tensor

HEADER_BYTES = 2**17  # an EXIF segment has at most half of this, and comes early
ORIENTATION = 0x0112


def decode(file: Tensor, height: int, width: int, channels: int) -> Tensor:
    """Return a file's picture upright, on white and resized, as float32 pixels in 0..255."""
    import tensorflow as tf

    def jpeg() -> Tensor:
        return tf.cast(_upright(tf.io.decode_jpeg(file, 3, dct_method="INTEGER_ACCURATE"), file), tf.float32)

    def with_alpha() -> Tensor:
        rgba = tf.cast(tf.io.decode_image(file, 4, expand_animations=False), tf.float32)
        return 255 - (255 - rgba[..., :3]) * rgba[..., 3:] / 255

    def opaque() -> Tensor:
        return tf.cast(tf.io.decode_image(file, 3, expand_animations=False), tf.float32)

    magic = tf.strings.substr(file, 0, 4)
    pixels = tf.case([(tf.io.is_jpeg(file), jpeg), (magic == b"\x89PNG", with_alpha)], default=opaque)
    pixels = tf.image.resize(tf.ensure_shape(pixels, (None, None, 3)), (height, width), antialias=True)
    return tf.round(tf.image.rgb_to_grayscale(pixels) if channels == 1 else pixels)


def _upright(pixels: Tensor, file: Tensor) -> Tensor:
    """Apply a JPEG's EXIF orientation, which TensorFlow's decoder ignores."""
    import tensorflow as tf

    def among(values: list[int]) -> Tensor:
        return tf.reduce_any(orientation == values)

    orientation = _orientation(file)
    pixels = tf.cond(among([5, 6, 7, 8]), lambda: tf.transpose(pixels, (1, 0, 2)), lambda: pixels)
    return tf.reverse(pixels, tf.boolean_mask([0, 1], [among([3, 4, 7, 8]), among([2, 3, 6, 7])]))


def _orientation(file: Tensor) -> Tensor:
    """Return that tag's value in the first EXIF directory, or 0."""
    import tensorflow as tf

    parts = tf.strings.split(tf.strings.substr(file, 0, HEADER_BYTES), b"Exif\0\0", maxsplit=1)
    tiff = tf.io.decode_raw(tf.strings.reduce_join(parts[1:]), tf.uint8, fixed_length=HEADER_BYTES)
    little_endian = tiff[0] == ord("I")

    def short(at: Tensor) -> Tensor:
        first, second = (tf.cast(tf.gather(tiff, (at + i) % HEADER_BYTES), tf.int32) for i in (0, 1))
        return tf.where(little_endian, first + 256 * second, 256 * first + second)

    directory = short(tf.where(little_endian, 4, 6))
    entries = directory + 2 + 12 * tf.range(short(directory))
    return tf.reduce_sum(short(entries[short(entries) == ORIENTATION][:1] + 8))
