"""The one reader of image files, for training and prediction alike."""

import collections
import contextlib
import os
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from keras_heads.types import Array

MAX_PIXELS = 256_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM")
AHEAD = 64  # decoded images that may wait for their reader


def fit(image: Image.Image, shape: Sequence[int]) -> Array:
    """Return an opened image as `shape`, in uint8. The whole picture is kept, stretched if need be."""
    height, width, channels = shape
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image, "float32")
        top = 65535 if image.mode.startswith("I;16") or values.max() > 255 else 255
        top = 1 if image.mode == "F" and values.max() <= 1 else top
        image = Image.fromarray(np.round(np.clip(values / top, 0, 1) * 255).astype("uint8"))
    if image.has_transparency_data:  # as a viewer shows it: on white
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    mode = "L" if channels == 1 else "RGB"
    image = image if image.mode == mode else image.convert(mode)
    return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR)).reshape(height, width, channels)


def read(path: Path, shape: Sequence[int]) -> Array | str:
    """Return the upright image as `shape`, or the reason why it cannot be read."""
    try:
        with Image.open(path, formats=FORMATS) as image:
            # A JPEG can be decoded at a fraction of its size. Twice the target keeps the detail.
            image.draft(None, (2 * max(shape[:2]),) * 2)
            ImageOps.exif_transpose(image, in_place=True)
            return fit(image, shape)
    except Image.DecompressionBombError:
        return f"it has more than {MAX_PIXELS // 10**6} million pixels"
    except UnidentifiedImageError:
        if not path.stat().st_size:
            return "the file is empty"
        return "it is damaged or in an unsupported format; save it as JPEG or PNG"
    except FileNotFoundError:
        return "there is no such file"
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        return f"it cannot be decoded: {getattr(error, 'strerror', None) or error}"


def read_images(paths: Sequence[str | os.PathLike[str]], shape: Sequence[int]) -> Iterator[Array | str]:
    """Decode files on all cores, in order.

    Args:
        paths: Image files.
        shape: `(height, width, 1 or 3)`.

    Yields:
        For each file its pixels in uint8, or a string that says why it cannot be read.
    """
    with _limits(), ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        waiting: collections.deque[Future[Any]] = collections.deque()
        for path in paths:
            waiting.append(pool.submit(read, Path(path), shape))
            if len(waiting) > AHEAD:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def sizes(paths: Sequence[Path]) -> list[tuple[int, int]]:
    """Return the `(height, width)` in the headers of those files that have one."""
    found = []
    with _limits():
        for path in paths:
            with (
                contextlib.suppress(OSError, ValueError, Image.DecompressionBombError),
                Image.open(path, formats=FORMATS) as image,
            ):
                turned = image.getexif().get(0x0112, 1) in (5, 6, 7, 8)
                found.append(image.size if turned else image.size[::-1])
    return found


@contextlib.contextmanager
def _limits() -> Iterator[None]:
    """Pillow refuses twice its limit, which a phone's 200-megapixel photo exceeds by default."""
    before, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS // 2
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"PIL\.")
            yield
    finally:
        Image.MAX_IMAGE_PIXELS = before
