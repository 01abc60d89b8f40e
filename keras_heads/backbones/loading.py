"""Any backbone by name, taking pixels in 0..255."""

import difflib
import os
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from keras_heads.backbones import applications, hub
from keras_heads.backbones.graph import input_of, trace
from keras_heads.backbones.networks import NETWORKS
from keras_heads.backbones.surgery import copy
from keras_heads.layers import PixelNormalization

SMALLEST_SIDE = 96  # pretrained networks see little in less, and some refuse it


def load(
    name: str | os.PathLike[str], input_shape: Sequence[int | None] | None = None, weights: str | None = "imagenet"
) -> keras.Model:
    """Return a network without its classifier. It takes grey or RGB pixels in 0..255.

    Args:
        name: A `keras.applications` name such as `"ResNet50"`; a KerasHub preset, `"hf://..."`
            too; a `.keras` file; or a network that starts from random weights: `convnet`, `lenet5`,
            `nin`, `vgg_bn`, `alexnet`, `vgg13`, `resnet18`, `mscnn_mnist` or `mscnn_cifar`.
        input_shape: `(height, width, channels)`. A network of fixed size gets a resize in front.
        weights: `None` starts an application or a preset from random weights.

    Example:
        >>> load("lenet5").count_params()
        60000
    """
    name = os.fspath(name)
    if input_shape is not None and len(input_shape) != 3:
        raise ValueError(f"`input_shape` must be (height, width, channels). Received: input_shape={input_shape}")
    shape = None if input_shape is None else tuple(input_shape)
    size = (None, None) if shape is None else (shape[0], shape[1])
    if name in NETWORKS:
        function, usual_shape = NETWORKS[name]
        images = keras.Input(shape or usual_shape, name="images")
        return keras.Model(images, function(images), name=name)
    if name.lower().endswith(".keras"):
        network = _saved(Path(name))
        return network if shape is None else adapt(network, shape)
    known = {key.lower(): key for key in applications.catalogue()}
    if name.lower() in known:
        if weights is not None and any(side is not None and side < 32 for side in size):
            size = (SMALLEST_SIDE, SMALLEST_SIDE)
        network, first = applications.application(known[name.lower()], size, weights)
    elif "://" in name or (Path(name) / "config.json").exists() or name in hub.presets():
        network, first = hub.preset(name, size, weights is not None)
    else:
        close = difflib.get_close_matches(name, [*NETWORKS, *known.values()], n=1)
        raise ValueError(
            f"Unknown backbone {name!r}: use {f'{close[0]!r}, or another' if close else 'a'} keras.applications "
            f"name, an hf:// preset, a .keras file, or one of {', '.join(NETWORKS)}."
        )
    return adapt(network, shape or network.inputs[0].shape[1:], first)


def adapt(network: keras.Model, shape: Sequence[int | None], first: keras.Layer | None = None) -> keras.Model:
    """Return `network` for images of `shape`, resized and turned to RGB or grey where it needs that."""
    own = tuple(getattr(input_of(network), "shape", (None,))[1:])
    if first is None and own == tuple(shape):
        return network
    if len(own) != 3 or (shape[2] != own[2] and {shape[2], own[2]} != {1, 3}):
        raise ValueError(f"The backbone takes inputs shaped {own}, but the images are {tuple(shape)}; choose another.")
    x = images = keras.Input(tuple(shape), name="images")
    if None not in own[:2] and own[:2] != tuple(shape[:2]):
        x = keras.layers.Resizing(*own[:2], name=f"resize_to_{own[0]}x{own[1]}")(x)
    if (shape[2], own[2]) == (3, 1):
        x = keras.ops.image.rgb_to_grayscale(x, "channels_last")
    elif first is None and shape[2] != own[2]:
        first = PixelNormalization((1, 1, 1), (0, 0, 0), name="grey_to_rgb")
    graph = trace(network, x if first is None else first(x))
    # A copy's layers belong to this graph alone, so `get_layer(name).output` lies in it.
    return copy(keras.Model(images, graph.output, name=network.name))


def _saved(path: Path) -> keras.Model:
    if not path.is_file():
        raise FileNotFoundError(f"There is no backbone file {path}; check the path.")
    if not zipfile.is_zipfile(path):
        raise ValueError(f"{path} is not a whole .keras file; save the model again with `model.save`.")
    try:
        model: Any = keras.saving.load_model(path, compile=False)
    except TypeError as error:
        raise ValueError(f"{path} needs custom layers; load it in Python and pass the model itself.") from error
    return model.backbone if hasattr(model, "class_names") else model
