"""KerasHub presets, with their preprocessing, and with a transformer's blocks open to taps."""

import functools
import json
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_heads.layers import PatchEmbedding, PixelNormalization

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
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
        scale, offset = _standardizing(IMAGENET_MEAN, IMAGENET_STD) if dinov2 else _preprocessing(keras_hub, name)
    except ImportError, MemoryError:
        raise
    except Exception as error:  # each hub's client raises its own kinds
        cause = (str(error).strip() or type(error).__name__).splitlines()[0][:160]
        raise OSError(
            f"Could not download or read the backbone {name}: check its name and connect to the internet once, "
            f"or choose a .keras file or `convnet` as the backbone ({cause})"
        ) from error
    if len(network.inputs) != 1 or network.inputs[0].ndim != 4:
        raise ValueError(f"The preset {name} does not take images alone; choose an image backbone.")
    return _opened(network), PixelNormalization(scale, offset, name="pixel_normalization")


def _preprocessing(keras_hub: Any, name: str) -> tuple[Any, Any]:
    """Return the scale and the offset that the preset asks for. They are never guessed."""
    converter = keras_hub.layers.ImageConverter.from_preset(name)
    if converter is not None:
        return (
            1.0 if converter.scale is None else converter.scale,
            0.0 if converter.offset is None else converter.offset,
        )
    from huggingface_hub import hf_hub_download

    file = "preprocessor_config.json"  # Transformers' own, which KerasHub does not convert
    path = hf_hub_download(name.removeprefix("hf://"), file) if name.startswith("hf://") else Path(name, file)
    config = json.loads(Path(path).read_text("utf-8"))
    if not config.get("do_normalize", True):
        return 1 / 255, 0.0
    return _standardizing(config["image_mean"], config["image_std"])


def _standardizing(mean: Any, deviation: Any) -> tuple[Any, Any]:
    return 1 / 255 / np.array(deviation), -np.array(mean) / np.array(deviation)


def _opened(network: keras.Model) -> keras.Model:
    """Return a plain model in which each block of a transformer is a layer of its own."""
    kind = type(network).__name__
    if kind == "DINOV2Backbone":
        embedding, blocks = network.embeddings, [*network.encoder.layers, network.layernorm]
    elif kind == "ViTBackbone":
        _, embedding, encoder = network.layers
        blocks = [*(functools.partial(_vit_block, block) for block in encoder.encoder_layers), encoder.layer_norm]
    else:
        return keras.Model(network.inputs[0], network.output, name=network.name)
    x = images = keras.Input(network.inputs[0].shape[1:])
    for layer in [_patch_embedding(embedding, images.shape), *blocks]:
        x = layer(x)
    return keras.Model(images, x, name=network.name)


def _vit_block(block: Any, x: Any) -> Any:
    """Apply the stock layers inside KerasHub's block, which itself cannot be rebuilt from its config."""
    parts = (block.layer_norm_1, block.mha, block.layer_norm_2, block.mlp.dense_1, block.mlp.dense_2)
    for layer in parts:
        layer.name = f"{block.name}_{layer.name}"
    first_norm, attention, second_norm, widen, narrow = parts
    normed = first_norm(x)
    x = keras.layers.Add(name=f"{block.name}_attended")([x, attention(normed, normed)])
    return keras.layers.Add(name=block.name)([x, narrow(widen(second_norm(x)))])


def _patch_embedding(source: keras.Layer, shape: tuple[int, ...]) -> PatchEmbedding:
    [kernel] = [weight for weight in source.weights if len(weight.shape) == 4]
    # All that the source adds to the projected patches is what it returns for an image of zeros.
    offsets = source(ops.zeros((1, *shape[1:])))[0]
    patch, _, _, width = kernel.shape
    prefix = offsets.shape[0] - (shape[1] // patch) * (shape[2] // patch)
    layer = PatchEmbedding(width, patch, prefix, name="embedding")
    layer.build(shape)
    layer.kernel.assign(kernel)
    layer.offsets.assign(offsets)
    return layer
