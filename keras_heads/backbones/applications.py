"""`keras.applications`, each family with its own preprocessing inside."""

import inspect
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_heads.layers import PixelNormalization


def catalogue() -> dict[str, tuple[Callable[..., keras.Model], Callable[[Any], Any]]]:
    """Return each application's constructor and its family's `preprocess_input`, by name."""
    found: dict[str, Any] = {}
    for _, family in inspect.getmembers(keras.applications, lambda member: hasattr(member, "preprocess_input")):
        for name, constructor in inspect.getmembers(family, inspect.isfunction):
            if name[0].isupper():
                found[name] = (constructor, family.preprocess_input)
    for name in ("MobileNetV3Large", "MobileNetV3Small"):  # their family's module does not list them
        found[name] = (getattr(keras.applications, name), keras.applications.mobilenet_v3.preprocess_input)
    return found


def normalization(preprocess: Callable[[Any], Any]) -> PixelNormalization:
    """Return the layer that equals `preprocess`, found from what it does to black, white and red."""
    pixels = np.array([[[[0, 0, 0], [255, 255, 255], [255, 0, 0]]]], "float32")
    black, white, red = np.asarray(preprocess(pixels), "float64")[0, 0]
    return PixelNormalization((white - black) / 255, black, bool(red[0] == black[0]), name="pixel_normalization")


def application(
    name: str, size: tuple[int | None, int | None], weights: str | None
) -> tuple[keras.Model, PixelNormalization]:
    """Return the network without its top, and the layer that must come before it."""
    constructor, preprocess = catalogue()[name]
    try:
        network = constructor(include_top=False, weights=weights, input_shape=(*size, 3))
    except Exception as error:
        if "URL fetch failure" not in str(error):  # Keras raises a bare Exception for this
            raise
        raise OSError(
            f"Could not download the ImageNet weights of {name}: connect to the internet once, "
            "or pass a .keras file as the backbone."
        ) from error
    return network, normalization(preprocess)
