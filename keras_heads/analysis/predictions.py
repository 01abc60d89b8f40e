"""Measurements of a model's output. Data is `x, y` as arrays, or a batched dataset as `x`."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from scipy import special

from keras_heads import batches
from keras_heads.analysis.results import Curves, Gallery
from keras_heads.data import rescale
from keras_heads.losses.targets import checked_targets
from keras_heads.scoring import top_k
from keras_heads.types import Array


def sample(x: Any, y: Any, limit: int | None) -> tuple[Array, Any]:
    """Return up to about `limit` images and their labels as arrays."""
    images, labels, _ = batches.collect(np.asarray, batches.batches(x, y, limit=limit))
    return images, labels


def as_probabilities(outputs: Array) -> Array:
    """Return one column a class from probabilities, one sigmoid, or scores."""
    outputs = outputs.astype("float64")
    bounded = outputs.min() >= 0 and outputs.max() <= 1
    if outputs.shape[1] == 1:
        second = outputs if bounded else special.expit(outputs)
        return np.hstack([1 - second, second])
    return outputs if bounded and np.allclose(outputs.sum(axis=1), 1, atol=1e-2) else special.softmax(outputs, axis=1)


def _predicted(function: Any, x: Any, y: Any) -> tuple[Array, Array]:
    outputs, labels, _ = batches.collect(function, batches.batches(x, y))
    probabilities = as_probabilities(outputs)
    return probabilities, checked_targets(labels, probabilities.shape[1]).argmax(axis=1)


def top_k_accuracy(model: keras.Model, x: Any, y: Any = None, ks: Sequence[int] = (1, 5)) -> Curves:
    """Return how often the true class is among the k likeliest, for each k."""
    probabilities, labels = _predicted(batches.forward(model), x, y)
    return Curves(list(ks), {"accuracy": [top_k(probabilities, labels, k) for k in ks]}, "k", "top-k accuracy")


def error_by_scale(
    models: keras.Model | dict[str, keras.Model],
    x: Any,
    y: Any = None,
    scales: Sequence[float] = (0.5, 0.7, 1.0, 1.4, 2.0),
) -> Curves:
    """Return the error of one model, or of several by name, on images in 0..255 rescaled inside their frame."""
    series = {}
    for name, model in (models if isinstance(models, dict) else {models.name: models}).items():
        function, errors = batches.forward(model), []
        for scale in scales:
            probabilities, labels = _predicted(lambda batch, f=function, s=scale: f(rescaled(batch, s)), x, y)
            errors.append(float((probabilities.argmax(axis=1) != labels).mean()))
        series[name] = errors
    return Curves(list(scales), series, "scale", "error")


def rescaled(images: Any, scale: float) -> Array:
    """Return `data.rescale` of float images, which are in 0..255 or in 0..1."""
    images = np.asarray(images, "float32")
    if images.min() < 0:
        raise ValueError("Rescaling needs pixels in 0..255 or 0..1; put the normalisation inside the model.")
    unit = 255 if images.max() <= 1 else 1
    pixels = np.rint(images * unit).astype("uint8").reshape(*images.shape[:3], -1)
    return rescale(pixels, scale).reshape(images.shape).astype("float32") / unit


def mistakes(model: keras.Model, x: Any, y: Any = None, count: int = 32) -> Gallery:
    """Return the most confident mistakes, each captioned "true → predicted"."""
    function, start = batches.forward(model), 0
    worst: list[tuple[float, int, Array, int, int]] = []
    for images, labels, _ in batches.batches(x, y):
        probabilities, truth = _predicted(function, np.asarray(images), labels)
        guesses = probabilities.argmax(axis=1)
        for i in np.flatnonzero(guesses != truth):
            worst.append((probabilities[i].max(), start + int(i), np.asarray(images)[i], truth[i], guesses[i]))
        worst = sorted(worst, key=lambda entry: -entry[0])[:count]
        start += len(truth)
    names = getattr(model, "class_names", range(max(model.output_shape[-1], 2)))
    captions = [f"{names[true]} → {names[guess]}" for *_, true, guess in worst]
    return Gallery(np.array([entry[2] for entry in worst]), captions, [entry[1] for entry in worst])


class Saturation(keras.callbacks.Callback):
    """Records the mean probability of the true class as training goes on (Chen et al. 2017).

    Args:
        x, y: The training data, of which about 1,000 images are used.
        every: Steps between measurements; by default one measurement after each epoch.

    Attributes:
        curve: The result, as `Curves`.
    """

    def __init__(self, x: Any, y: Any = None, every: int | None = None) -> None:
        super().__init__()
        self.data, self.every, self.steps = sample(x, y, 1000), every, 0
        self.curve = Curves([], {"true class": []}, "step" if every else "epoch", "mean probability")

    def on_train_begin(self, logs: Any = None) -> None:
        self.function = batches.forward(self.model)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if self.every and self.steps % self.every == 0:
            self._measure(self.steps)
        self.steps += 1

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if not self.every:
            self._measure(epoch + 1)

    def _measure(self, position: int) -> None:
        probabilities, labels = _predicted(self.function, *self.data)
        self.curve.x.append(position)
        self.curve.series["true class"].append(float(probabilities[np.arange(len(labels)), labels].mean()))
