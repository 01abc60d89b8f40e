"""What training returns."""

import html
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from keras import ops
from scipy import special

from keras_heads import progress
from keras_heads.classifier import Classifier
from keras_heads.data import Data, Split
from keras_heads.scoring import HELD_OUT, accuracy_lines, scores
from keras_heads.training.cache import FeatureCache
from keras_heads.training.recipe import Recipe
from keras_heads.types import Array


@dataclass(repr=False)
class Trained:
    """A trained, calibrated classifier, with how it came about.

    Attributes:
        model: The `Classifier`, compiled so that it can be trained further.
        recipe: With every choice made.
        history: The logs of each epoch. It is empty where the head was solved and nothing else trained.
        best_epoch: The epoch that was kept, from 1, or 0 for the solved head.
    """

    model: Classifier
    recipe: Recipe
    data: Data
    history: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int = 0
    cache: FeatureCache | None = None
    _features: dict[str, Array] = field(default_factory=dict)

    def features(self, split: str) -> Array:
        """Return the head's input for each image of a split."""
        if split not in self._features:
            self._features[split] = self._embed(self.data.splits[split])
        return self._features[split]

    def _embed(self, split: Split) -> Array:
        network = self.model.network
        if self.cache is not None and network.standardize is not None:
            return ops.convert_to_numpy(network.standardize(self.cache(split).images()))
        size = int(np.clip(200_000 // np.prod(self.data.image_shape[:2]), 8, 256))
        chunks = progress.bar("Evaluating", -(-len(split) // size), split.chunks(size))
        return np.concatenate([network.embed_batch(images.astype("float32")) for images in chunks])

    def probabilities(self, split: str) -> Array:
        """Return what `predict` gives for each image of a split."""
        return special.softmax(ops.convert_to_numpy(self.model.head(self.features(split))), axis=1)

    def mistakes(self, split: str) -> Array:
        """Return for each image of a split whether the model gets it wrong."""
        return self.probabilities(split).argmax(axis=1) != self.data.splits[split].labels

    @cached_property
    def scores(self) -> dict[str, dict[str, Any]]:
        """`accuracy` and more, for the validation and test splits that exist."""
        names = [name for name in HELD_OUT if name in self.data.splits]
        return {name: scores(self.probabilities(name), self.data.splits[name].labels) for name in names}

    def __repr__(self) -> str:
        title = f"{self.recipe.as_dict()['backbone']}, {self.recipe.loss}, strategy {self.recipe.strategy}"
        return "\n".join([title, *accuracy_lines(self.scores)])

    def _repr_html_(self) -> str:
        rows = "".join(
            f"<tr><td>{name}</td><td>{self.data.counts[name]:,}</td><td>{score['accuracy']:.2%}</td>"
            "<td>{:.1%} to {:.1%}</td></tr>".format(*score["accuracy_interval"])
            for name, score in self.scores.items()
        )
        header = "<tr><th>split</th><th>images</th><th>accuracy</th><th>95% interval</th></tr>"
        return f"<p>{html.escape(repr(self).splitlines()[0])}</p><table>{header}{rows}</table>"
