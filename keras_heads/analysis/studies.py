"""Measurements of training. `choices` are fields of `Recipe`, such as `backbone=my_model`."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np

from keras_heads.analysis.predictions import sample
from keras_heads.analysis.results import Curves
from keras_heads.backbones.graph import nested_layers
from keras_heads.data import Data
from keras_heads.training import compare, train


def training_size_study(
    data: Data, sizes: Sequence[int], recipes: Sequence[str] | Mapping[str, Any] = ("companions",), **choices: Any
) -> Curves:
    """Return the error of softmax and of each recipe against the number of training images.

    `recipes`, and `seeds` and `split` among the choices, are as in `compare`. Each seed draws its own images.
    """
    series: dict[str, list[float]] = {}
    for size in sizes:
        for row in compare(lambda seed, size=size: data.subset(size, seed), recipes, **choices).rows:
            series.setdefault(row["recipe"], []).append(row["error"])
    return Curves(list(sizes), series, "training images", "error", log_x=True)


def sweep(data: Data, loss: str, option: str, values: Sequence[float], **choices: Any) -> Curves:
    """Return the error against one of a loss's arguments, such as noisy softmax's "alpha", beside softmax's."""
    recipes = {f"{option}={value}": {"loss": loss, "loss_options": {option: value}} for value in values}
    baseline, *rows = compare(data, recipes, **choices).rows
    series = {loss: [row["error"] for row in rows], "softmax": [baseline["error"]] * len(rows)}
    return Curves(list(values), series, option, "error", log_x=min(values) > 0)


def freeze_depth_study(data: Data, depths: Sequence[int], **choices: Any) -> tuple[Curves, Curves]:
    """Return the validation accuracy, and the seconds to train, against the number of frozen layers."""
    accuracies, seconds = [], []
    for depth in depths:
        start = time.perf_counter()
        trained = train(data, strategy="freeze", freeze=depth, **choices)
        seconds.append(time.perf_counter() - start)
        accuracies.append(trained.scores["validation"]["accuracy"])
    return (
        Curves(list(depths), {"validation": accuracies}, "frozen layers", "accuracy"),
        Curves(list(depths), {"training": seconds}, "frozen layers", "seconds"),
    )


def gradient_variance(model: keras.Model, x: Any, y: Any = None, batch_size: int = 32, limit: int = 512) -> Curves:
    """Return the variance of each layer's kernel gradient, over its weights and over batches (Lee et al. 2015).

    The model must be compiled, and it is left as it was. A `Classifier`'s companions count.
    """
    import tensorflow as tf

    images, labels = sample(x, y, limit)
    kernels = {
        layer.name: weights[0]
        for layer in nested_layers(model)
        if (weights := [w for w in layer.trainable_weights if len(w.shape) > 1])
    }
    before = [variable.numpy() for variable in model.variables]
    moments = []
    try:
        for start in range(0, len(images), batch_size):
            inputs, truth = (
                tf.constant(images[start : start + batch_size], "float32"),
                tf.constant(labels[start : start + batch_size]),
            )
            with tf.GradientTape() as tape:
                loss = model.compute_loss(inputs, truth, model(inputs, training=True))
            moments.append([(np.mean(g), np.mean(np.square(g))) for g in tape.gradient(loss, list(kernels.values()))])
    finally:
        for variable, value in zip(model.variables, before, strict=True):
            variable.assign(value)
    mean, square = np.mean(moments, axis=0, dtype="float64").T
    return Curves(list(kernels), {model.name: (square - mean**2).tolist()}, "layer", "gradient variance")
