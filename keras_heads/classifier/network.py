"""Wires a backbone, its taps and a head into one flat graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import keras

from keras_heads import batches
from keras_heads.backbones.graph import Graph, own_graph
from keras_heads.layers import Head, PoolFeatures, Standardize
from keras_heads.types import Array, Tensor

CACHED = "cached_activations"


def is_cached(inputs: Any) -> bool:
    """Tell whether `inputs` is `{CACHED: rows}`, the output of a `Cut`'s frozen part."""
    return isinstance(inputs, dict) and CACHED in inputs


@dataclass
class Cut:
    """A network in two parts, of which the first is frozen and so needs to run only once an image.

    Attributes:
        frozen: From the model's inputs to one row of activations an image.
        rest: From such rows to the features and the companions' taps.
    """

    frozen: keras.Model
    rest: keras.Model

    @cached_property
    def embed(self) -> Callable[[Any], Array]:
        return batches.forward(keras.Model(self.rest.input, self.rest.output["features"]))


@dataclass
class Network:
    """The symbolic tensors of a `Classifier`, and further views of its layers.

    It is no layer, so Keras neither tracks nor saves those views.
    """

    graph: Graph
    vectors: list[Tensor]
    pooled: Tensor
    features: Tensor
    taps: list[Tensor]
    output: Tensor
    standardize: Standardize | None
    head: Head
    cut: Cut | None = None
    fit_arguments: dict[str, Any] = field(default_factory=dict)  # of the running `fit`, for callbacks

    @property
    def input(self) -> Any:
        return self.graph.input

    def run(self, inputs: Any, training: bool | None) -> dict[str, Any]:
        """Return the features and the companions' taps, from the model's inputs or from cached ones."""
        if self.cut is not None and is_cached(inputs):
            return self.cut.rest(inputs[CACHED], training=training)
        return self.tapped(inputs, training=training)

    def embed_batch(self, inputs: Any) -> Array:
        """Return the head's input for one batch."""
        if self.cut is not None and is_cached(inputs):
            return self.cut.embed(inputs[CACHED])
        return self._embed(inputs)

    @cached_property
    def tapped(self) -> keras.Model:
        """Maps inputs to the features, then each companion's tap."""
        return keras.Model(self.input, {"features": self.features, "taps": self.taps})

    @cached_property
    def embedder(self) -> keras.Model:
        """Maps inputs to the head's input."""
        return keras.Model(self.input, self.features)

    @cached_property
    def _embed(self) -> Callable[[Any], Array]:
        return batches.forward(self.embedder)


def backbone_graph(backbone: keras.Model) -> Graph:
    """Return the graph of a backbone, which must have one output."""
    graph = own_graph(backbone)
    outputs = keras.tree.flatten(graph.output)
    if len(outputs) != 1:
        raise ValueError(
            f"A backbone must have one output, but {backbone.name!r} has {len(outputs)}. "
            "Pick one with `keras.Model(model.input, output)`."
        )
    graph.output = outputs[0]
    return graph


def wire(
    graph: Graph,
    units: int,
    companions: Sequence[str],
    fuse: Sequence[str],
    standardize: bool,
    activation: str | None,
    head_options: dict[str, Any],
) -> Network:
    """Put the head on the backbone. Everything added computes in float32."""

    def options(name: str) -> dict[str, str]:
        return {"name": graph.unused_name(name), "dtype": "float32"}

    sources = [graph.output, *map(graph.tensor, fuse)]
    taps = [graph.tensor(name) for name in companions]
    if any(x.ndim > 3 for x in sources + taps) and any(
        getattr(step.operation, "data_format", None) == "channels_first" for step in graph.steps
    ):
        raise ValueError("Feature maps are pooled as channels-last; end a channels-first backbone in a vector.")
    names = ["pooled", *(f"{name}_pooled" for name in fuse)]
    vectors = [PoolFeatures(**options(name))(x) for name, x in zip(names, sources, strict=True)]
    pooled = keras.layers.Concatenate(**options("fused"))(vectors) if fuse else vectors[0]
    scaler = Standardize(**options("standardized")) if standardize else None
    features = pooled if scaler is None else scaler(pooled)
    head = Head(units, **options("head"), **head_options)
    output = head(features)
    if activation is not None:
        output = keras.layers.Activation("sigmoid" if units == 1 else "softmax", **options("probabilities"))(output)
    return Network(graph, vectors, pooled, features, taps, output, scaler, head)


def split_off_dense(model: keras.Model) -> tuple[keras.Model, keras.layers.Dense, str | None]:
    """Return a model without its last `Dense`, that layer, and the `Classifier` activation that matches."""
    graph = backbone_graph(model)
    steps = list(graph.steps)
    names = []
    while steps and isinstance(steps[-1].operation, keras.layers.Activation | keras.layers.Softmax):
        layer = steps.pop().operation
        names.append(layer.activation.__name__ if isinstance(layer, keras.layers.Activation) else "softmax")
    dense = steps[-1].operation if steps else None
    if not isinstance(dense, keras.layers.Dense) or steps[-1].inputs[0].ndim != 2:
        raise ValueError(
            "`from_model` needs a model that ends in Dense on a vector. "
            "To add a new head instead, use `Classifier(model, classes)`."
        )
    names = [name for name in (dense.activation.__name__, *names) if name != "linear"]
    expected = "sigmoid" if dense.units == 1 else "softmax"
    if names not in ([], [expected]):
        raise ValueError(
            f"A classifier with {dense.units} outputs ends in {expected} or in no activation. Received: {names}"
        )
    features = steps[-1].inputs[0]
    if len(steps) == 1:
        features = keras.layers.Identity()(features)
    return keras.Model(graph.input, features, name=model.name), dense, "softmax" if names else None
