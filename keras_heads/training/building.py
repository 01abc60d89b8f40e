"""The model that a recipe describes."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_heads import backbones
from keras_heads.backbones.graph import nested_layers
from keras_heads.backbones.loading import adapt
from keras_heads.backbones.networks import NETWORKS
from keras_heads.classifier import Classifier
from keras_heads.training.recipe import Recipe

ENLARGED_SIDE = 112  # pretrained networks see little in tiny images


def make_backbone(recipe: Recipe, shape: Sequence[int]) -> keras.Model:
    """Return a backbone of its own for a resolved recipe and images of `shape`."""
    name, scratch = recipe.backbone, recipe.strategy == "scratch"
    if isinstance(name, str) and name in NETWORKS:
        return backbones.load(name, shape)
    enlarge = not scratch and recipe.image_size is None and max(shape[:2]) <= 64
    inner = (ENLARGED_SIDE, ENLARGED_SIDE, shape[2]) if enlarge else tuple(shape)
    if isinstance(name, str) and not name.lower().endswith(".keras"):
        return adapt(backbones.load(name, inner, None if scratch else "imagenet"), shape)
    model = backbones.load(name) if isinstance(name, str) else name
    if None in model.input_shape[1:3]:
        model = adapt(model, inner)
    model = adapt(model, shape)
    return backbones.copy(model, weights=not scratch) if scratch or model is name else model


def assemble(recipe: Recipe, backbone: keras.Model, classes: Any, standardize: bool) -> Classifier:
    """Return the uncompiled classifier. It shares the backbone's layers unless the recipe has `scales`."""
    return Classifier(
        backbones.multiscale(backbone, recipe.scales) if recipe.scales else backbone,
        classes,
        companions=recipe.companions or None,
        fuse=recipe.fuse or None,
        companion_weight=recipe.companion_weight,
        companion_loss=recipe.companion_loss,
        standardize=standardize,
    )


def unfreeze(backbone: keras.Model, count: int) -> None:
    """Let all but the first `count` layers of a pretrained network train.

    Batch normalisation keeps its statistics, or the features would shift under the solved head.
    """
    backbones.freeze(backbone, count)
    for layer in nested_layers(backbone):
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.trainable = False


def default_rate(recipe: Recipe, model: Classifier) -> float:
    """Return the peak learning rate for a resolved recipe."""
    if recipe.learning_rate is not None:
        return recipe.learning_rate
    if recipe.strategy == "scratch":
        return 6e-3 if recipe.backbone == "convnet" else 1e-3
    if not model.backbone.trainable_weights:
        return 0.5 / model.head.kernel.shape[0]  # Adam moves every weight alike, so a logit moves with their number
    return 1e-5 if len(model.backbone.output_shape) == 3 else 5e-5
