"""KerasHub presets, with their preprocessing, and with a transformer's blocks open to taps."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_heads.layers import PatchEmbedding, PixelNormalization

IMAGENET_MEAN, IMAGENET_STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
DINOV2_PATCH = 14


def presets() -> list[str]:
    """Return the names of KerasHub's own presets."""
    import keras_hub

    return list(keras_hub.models.Backbone.presets)


def preset(name: str, size: tuple[int | None, int | None], pretrained: bool) -> tuple[keras.Model, PixelNormalization]:
    """Return the network, which may have an input size of its own, and the layer that must come before it."""
    import keras_hub

    options = {}
    dinov2 = "dinov2" in name.lower()
    if dinov2:
        side = DINOV2_PATCH * max(1, round(max(size[0] or 224, size[1] or 224) / DINOV2_PATCH))
        options["image_shape"] = (side, side, 3)
    try:
        network = keras_hub.models.Backbone.from_preset(name, load_weights=pretrained, **options)
        converter = None if dinov2 else _converter(keras_hub, name)
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # each hub's client raises its own kinds
        cause = (str(error).strip() or type(error).__name__).splitlines()[0][:160]
        raise OSError(
            f"Could not download or read the backbone {name}: check its name and connect to the internet once, "
            f"or choose a .keras file or `convnet` as the backbone ({cause})"
        ) from error
    if len(network.inputs) != 1 or network.inputs[0].ndim != 4:
        raise ValueError(f"The preset {name} does not take images alone; choose an image backbone.")
    scale, offset = 1 / 255 / IMAGENET_STD, -IMAGENET_MEAN / IMAGENET_STD
    if converter is not None and converter.scale is not None:
        scale, offset = converter.scale, 0.0 if converter.offset is None else converter.offset
    return _opened(network), PixelNormalization(scale, offset, name="pixel_normalization")


def _converter(keras_hub: Any, name: str) -> Any:
    try:
        return keras_hub.layers.ImageConverter.from_preset(name)
    except ValueError:  # the preset names no preprocessing, as with Transformers' checkpoints
        return keras_hub.layers.ImageConverter(scale=1 / 127.5, offset=-1.0) if "vit" in name.lower() else None


def _opened(network: keras.Model) -> keras.Model:
    """Return a plain model in which each block of a transformer is a layer of its own."""
    kind = type(network).__name__
    if kind == "DINOV2Backbone":
        stack = [
            _patch_embedding(network.embeddings, network.inputs[0].shape),
            *network.encoder.layers,
            network.layernorm,
        ]
    elif kind == "ViTBackbone":
        _, embedding, encoder = network.layers
        stack = [embedding, encoder.dropout, *encoder.encoder_layers, encoder.layer_norm]
    else:
        return keras.Model(network.inputs[0], network.output, name=network.name)
    x = images = keras.Input(network.inputs[0].shape[1:])
    for layer in stack:
        x = layer(x)
    return keras.Model(images, x, name=network.name)


def _patch_embedding(source: Any, shape: tuple[int, ...]) -> PatchEmbedding:
    layer = PatchEmbedding(source.hidden_dim, source.patch_size, 1 + source.num_register_tokens, name="embedding")
    layer.build(shape)
    layer.kernel.assign(source.patch_embeddings.projection.kernel)
    # All that the source adds to the projected patches is what it returns for an image of zeros.
    layer.offsets.assign(source(ops.zeros((1, *shape[1:])))[0])
    return layer
