"""Where to cut a classifier so that its frozen part runs once for each image."""

import math

import keras
import numpy as np
from keras import ops

from keras_heads.backbones.taps import has_kernel
from keras_heads.classifier import Classifier
from keras_heads.classifier.network import Cut

CUT_BUDGET = 4 * 2**30  # the most bytes of hidden activations worth writing and reading again


def cut_at_head(model: Classifier) -> Cut:
    """Cut after the pooled features, and let the model take those in place of images."""
    network = model.network
    rows = keras.Input(network.pooled.shape[1:])
    features = (network.standardize or keras.layers.Identity(dtype="float32"))(rows)
    network.cut = Cut(keras.Model(network.input, network.pooled), keras.Model(rows, {"features": features, "taps": []}))
    return network.cut


def cut_at_frozen_end(model: Classifier, images: int) -> Cut | None:
    """Cut after the last frozen block, if that saves work and its output for `images` fits the budget."""
    network, graph = model.network, model.network.graph
    if not model.backbone.trainable_weights and not model.companions:
        return cut_at_head(model)
    moving = [i for i, step in enumerate(graph.steps) if getattr(step.operation, "trainable_weights", None)]
    position = {id(x): i for i, step in enumerate(graph.steps) for x in step.outputs}
    limit = min([*moving, *(position[id(tap)] for tap in network.taps)])
    end = max((i for i in graph.trunk() if i < limit), default=-1)
    if not any(has_kernel(step.operation) for step in graph.steps[: end + 1]):
        return None
    sources = [graph.output, *map(graph.tensor, model.fuse)]
    kept = [
        graph.steps[end].outputs[0],
        *(v for v, x in zip(network.vectors, sources, strict=True) if position[id(x)] < end),
    ]
    if None in kept[0].shape[1:]:
        return None
    widths = [math.prod(x.shape[1:]) for x in kept]
    if 4 * images * sum(widths) > CUT_BUDGET:
        return None
    joined = ops.concatenate(
        [ops.cast(ops.reshape(x, (-1, w)), "float32") for x, w in zip(kept, widths, strict=True)], axis=1
    )
    rows = keras.Input((sum(widths),))
    starts = np.cumsum([0, *widths]).tolist()
    parts = [ops.reshape(rows[:, a : a + w], (-1, *x.shape[1:])) for x, a, w in zip(kept, starts, widths, strict=False)]
    rest = keras.Model(kept, {"features": network.features, "taps": network.taps})
    network.cut = Cut(keras.Model(network.input, joined), keras.Model(rows, rest(parts)))
    return network.cut
