"""Measurements of a model's hidden layers. Data is `x, y` as arrays, or a batched dataset as `x`."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from scipy.spatial import distance

from keras_heads import batches
from keras_heads.analysis.predictions import rescaled, sample
from keras_heads.analysis.results import Curves, Gallery, Scatter
from keras_heads.backbones.graph import trace
from keras_heads.backbones.taps import has_kernel
from keras_heads.types import Array

FIRING_RATE = 0.01  # Goodfellow's G


def _outputs(model: keras.Model, layer: str | None, images: Array) -> Array:
    """Return a layer's output; without a name, the input of the last layer that has a kernel."""
    graph = trace(model)
    tensor = [s for s in graph.steps if has_kernel(s.operation)][-1].inputs[0] if layer is None else graph.tensor(layer)
    function = batches.forward(keras.Model(graph.input, tensor))
    return batches.collect(function, batches.batches(images.astype("float32")))[0].astype("float32")


def _first_convolution(model: keras.Model) -> str:
    for step in trace(model).steps:
        if has_kernel(step.operation) and step.outputs[0].ndim == 4:
            return step.name
    raise ValueError(f"The model {model.name!r} has no convolution; name a layer.")


def feature_maps(model: keras.Model, image: Array, layer: str | None = None, top: float = 0.3) -> Gallery:
    """Return a layer's maps for one image, with all but the `top` share of each map's activations at zero.

    The layer is by default the first convolution.
    """
    maps = _outputs(model, layer or _first_convolution(model), np.asarray(image)[None])[0].transpose(2, 0, 1)
    threshold = np.quantile(maps, 1 - top, axis=(1, 2), keepdims=True)
    return Gallery(np.maximum(maps - threshold, 0), [str(i) for i in range(len(maps))], list(range(len(maps))))


def project(features: Array, labels: Array, class_names: Sequence[str], iterations: int = 500) -> Scatter:
    """Return the t-SNE of features, with the distances within and between their classes."""
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE

    features = features.reshape(len(features), -1)
    present, members = np.unique(labels, return_inverse=True)
    centres = np.stack([features[labels == label].mean(axis=0) for label in present])
    within = float(np.linalg.norm(features - centres[members], axis=1).mean())
    between = float(distance.pdist(centres).mean()) if len(present) > 1 else 0.0
    points = np.zeros((len(features), 2))
    if min(features.shape) >= 2 and len(features) >= 5 and np.ptp(features, axis=0).any():
        reduced = PCA(min(30, *features.shape), random_state=0).fit_transform(features / np.abs(features).max())
        tsne = TSNE(perplexity=min(30, (len(features) - 1) / 3), max_iter=iterations, random_state=0)
        points = tsne.fit_transform(reduced)
    return Scatter(points, labels, list(class_names), within, between)


def feature_space(model: keras.Model, x: Any, y: Any = None, layer: str | None = None, limit: int = 1000) -> Scatter:
    """Return the t-SNE of up to about `limit` images' features, by default those under the last layer."""
    images, labels = sample(x, y, limit)
    labels = (labels.argmax(axis=1) if labels.size > len(labels) else labels.reshape(-1)).astype(int)
    names = getattr(model, "class_names", [str(k) for k in range(labels.max() + 1)])
    return project(_outputs(model, layer, images), labels, names)


def invariance_score(
    model: keras.Model,
    x: Any,
    layers: Sequence[str] | None = None,
    scales: Sequence[float] = (0.7, 0.85, 1.2, 1.4),
    limit: int = 1000,
) -> Curves:
    """Return each layer's invariance to scale (Goodfellow et al. 2009), from about 1 for none to 100.

    The inputs are the images and their rescaled copies. Each unit's threshold lets it fire on G = 1% of them,
    and L is how often it then fires on another copy of the same image. The score is the mean L/G of
    the top 20% of units.
    By default the layers are all that have a kernel.
    """
    images = sample(x, None, limit)[0]
    if len(images) * FIRING_RATE < 1:
        raise ValueError(f"The invariance score needs at least 100 images. Received: {len(images)}")
    names = list(layers or [step.name for step in trace(model).steps if has_kernel(step.operation)])
    copies = [images, *(rescaled(images, scale) for scale in scales)]
    scores = []
    for name in names:
        outputs = _outputs(model, name, np.concatenate(copies)).reshape(len(copies), len(images), -1)
        # With thresholds from the originals alone, a unit at the border would fire on every enlarged image.
        firing = (outputs > np.quantile(outputs, 1 - FIRING_RATE, axis=(0, 1))).sum(axis=0)
        firing = firing[:, firing.any(axis=0)]
        local = (firing * (firing - 1)).sum(axis=0) / (firing.sum(axis=0) * len(scales))
        ratios = np.sort(local / FIRING_RATE)
        scores.append(float(ratios[-max(1, len(ratios) // 5) :].mean()) if len(ratios) else 0.0)
    return Curves(names, {model.name: scores}, "layer", "invariance score")
