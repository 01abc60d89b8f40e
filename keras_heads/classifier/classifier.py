"""A backbone, some taps on it, and a head."""

import numbers
import os
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_heads import batches, export
from keras_heads.backbones.graph import nested_layers, set_trainable
from keras_heads.backbones.taps import Taps, companion_taps, fuse_taps
from keras_heads.classifier.calibration import fit_temperature
from keras_heads.classifier.guard import UnknownLabels
from keras_heads.classifier.network import backbone_graph, split_off_dense, wire
from keras_heads.classifier.steps import Steps
from keras_heads.classifier.supervision import DeepSupervision, Weights, weight_list
from keras_heads.losses.targets import checked_targets, two_sided
from keras_heads.types import Array

HEAD_OPTIONS = ("kernel_regularizer", "bias_regularizer", "kernel_constraint", "bias_constraint")


@keras.saving.register_keras_serializable("keras_heads")
class Classifier(Steps):
    """A `keras.Model` that trains any backbone with any of this package's losses, or a stock one.

    `predict` needs no labels and returns one row of probabilities an image. The backbone's layers
    are shared, not copied. To load a saved one, `import keras_heads` first.

    Args:
        backbone: A functional or sequential model with one output. Feature maps and tokens are pooled.
        classes: Their names, or how many. `1` gives two classes a single sigmoid output.
        companions: Hidden layers that get a classifier of their own in training: `None`, layer
            names, or `"auto"` for the last layer at each resolution.
        fuse: Hidden layers that are pooled and fed to the head beside the last layer: `None`,
            layer names, or `"auto"` for the output of each block.
        activation: `"softmax"` for probabilities, or `None` for logits.
        companion_weight: α: one number, a list, or a dict by layer name.
        companion_loss: `"svm"` or `"softmax"`. By default it matches the compiled loss.
        companion_threshold: γ. A companion whose loss on a batch is at most γ has no gradient.
        companion_decay: Whether α falls as `1 − epoch/epochs`.
        standardize: Whether a `Standardize` layer precedes the head. By default, with `fuse`.
        head_options: Regularisers and constraints for the head, named as in `Dense`.

    Attributes:
        head: The last layer, with `kernel` (features × classes) and `bias`.
        class_names: One name for each class.
        companions, fuse: The names of the layers that were chosen.

    Example:
        >>> backbone = keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Conv2D(4, 3)])
        >>> Classifier(backbone, ["cat", "dog", "fox"]).predict(np.zeros((5, 8, 8, 1)), verbose=0).shape
        (5, 3)
    """

    def __init__(
        self,
        backbone: keras.Model,
        classes: int | Sequence[str],
        companions: Taps = None,
        fuse: Taps = None,
        activation: str | None = "softmax",
        companion_weight: Weights = 0.1,
        companion_loss: str | None = None,
        companion_threshold: float = 0.0,
        companion_decay: bool = True,
        standardize: bool | None = None,
        head_options: dict[str, Any] | None = None,
        name: str = "classifier",
    ) -> None:
        units, names = _read_classes(classes)
        if activation not in ("softmax", None) and (activation, units) != ("sigmoid", 1):
            raise ValueError(f'`activation` must be "softmax" or None. Received: activation={activation!r}')
        if companion_loss not in ("svm", "softmax", None) or not companion_threshold >= 0:
            raise ValueError(
                '`companion_loss` must be "svm", "softmax" or None, and `companion_threshold` not negative. '
                f"Received: companion_loss={companion_loss!r}, companion_threshold={companion_threshold}"
            )
        graph = backbone_graph(backbone)
        standardize = bool(fuse) if standardize is None else standardize
        companions, fuse = companion_taps(backbone, graph, companions), fuse_taps(graph, fuse)
        network = wire(graph, units, companions, fuse, standardize, activation, head_options or {})
        super().__init__(network.input, network.output, name=name)
        self.network, self.backbone, self.head = network, backbone, network.head
        self.class_names, self.companions, self.fuse = names, companions, fuse
        self.activation, self.companion_loss = activation, companion_loss
        self.unknown_labels = UnknownLabels(len(names))
        self.supervision = None
        if companions:
            shapes = {name: tap.shape for name, tap in zip(companions, network.taps, strict=True)}
            alphas = weight_list(companions, companion_weight)
            self.supervision = DeepSupervision(shapes, units, alphas, companion_threshold, companion_decay)

    @classmethod
    def from_model(cls, model: keras.Model, classes: Sequence[str] | None = None, **options: Any) -> Classifier:
        """Adopt a model that ends in `Dense`, keeping its weights and its predictions.

        Args:
            model: A functional or sequential model. All its layers but that `Dense` are shared.
            classes: The names of its outputs, if they have any.
            options: Further arguments of `Classifier`.
        """
        backbone, dense, activation = split_off_dense(model)
        head_options = {key: getattr(dense, key) for key in HEAD_OPTIONS}
        options = {"activation": activation, "head_options": head_options, **options}
        names = _read_classes(dense.units if classes is None else classes)[1]
        if len(names) != max(dense.units, 2):
            raise ValueError(f"The model has {dense.units} outputs. Received: {len(names)} classes")
        classifier = cls(backbone, dense.units, **options)
        classifier.class_names = names
        head = classifier.head
        fused_rows = head.kernel.shape[0] - dense.kernel.shape[0]
        head.kernel.assign(np.pad(ops.convert_to_numpy(dense.kernel), ((0, fused_rows), (0, 0))))
        if dense.use_bias:
            head.bias.assign(ops.convert_to_numpy(dense.bias))
        head.trainable = dense.trainable
        return classifier

    def embed(self, x: Any) -> Array:
        """Return the head's input for arrays or a dataset, one row an image."""
        return batches.collect(self.network.embed_batch, batches.batches(x))[0]

    def calibrate(self, x: Any, y: Any = None) -> float:
        """Fit and return the temperature that makes the probabilities honest. No prediction changes class.

        Args:
            x, y: Labelled data that the model was not trained on: a dataset, or inputs and labels.
        """
        if y is None and isinstance(x, tuple) and len(x) == 2:
            x, y = x
        return self.calibrate_on_features(*batches.collect(self.network.embed_batch, batches.batches(x, y)))

    def calibrate_on_features(self, features: Array, labels: Array, weights: Array | None = None) -> float:
        """As `calibrate`, for features that `embed` has already computed."""
        logits = ops.convert_to_numpy(two_sided(self.head.scores(ops.convert_to_tensor(features))))
        temperature, _ = fit_temperature(logits, checked_targets(labels, len(self.class_names)), weights)
        self.head.temperature.assign(temperature)
        return temperature

    def export(self, filepath: str | os.PathLike[str], format: str = "tf_saved_model", **options: Any) -> None:
        """Write the model for inference, without anything that only training needs.

        Args:
            filepath: A folder for a SavedModel, else a file.
            format: `"tf_saved_model"`, `"litert"` or `"onnx"`.
            options: See `keras_heads.export.write`.
        """
        inference = export.Inference(self.network.embedder, self.head, list(self.class_names), self.activation)
        export.write(inference, filepath, format, **options)

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Any:
        raise ValueError(
            "A Classifier inside another model would lose its loss and its companions. Put the extra layers "
            "into the backbone, or for inference nest `keras.Model(classifier.input, classifier.output)`."
        )

    def _seeds(self) -> list[keras.Variable]:
        weights = {id(weight) for weight in self.weights}
        return [v for v in self.variables if id(v) not in weights and "seed" in v.name]

    def save_own_variables(self, store: Any) -> None:
        # Keras leaves out the state of seed generators, and a resumed run would repeat its noise.
        store["seeds"] = np.array([ops.convert_to_numpy(seed) for seed in self._seeds()], "int64")

    def load_own_variables(self, store: Any) -> None:
        seeds = self._seeds()
        if "seeds" in store.keys() and len(store["seeds"]) == len(seeds):  # noqa: SIM118
            for seed, value in zip(seeds, np.asarray(store["seeds"]), strict=True):
                seed.assign(value.astype(seed.dtype))

    def get_config(self) -> dict[str, Any]:
        head = self.head.get_config()
        config = {
            "backbone": keras.saving.serialize_keras_object(self.backbone),
            "classes": self.head.units,
            "class_names": list(self.class_names),
            "companions": list(self.companions),
            "fuse": list(self.fuse),
            "activation": self.activation,
            "companion_loss": self.companion_loss,
            "standardize": self.network.standardize is not None,
            "head_options": {key: head[key] for key in (*HEAD_OPTIONS, "trainable")},
            "name": self.name,
        }
        if self.supervision is not None:
            config["companion_weight"] = list(self.supervision.alphas)
            config["companion_threshold"] = self.supervision.gamma
            config["companion_decay"] = self.supervision.decay
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Classifier:
        config = dict(config)
        names = config.pop("class_names")
        backbone = keras.saving.deserialize_keras_object(config.pop("backbone"), custom_objects)
        for layer in nested_layers(backbone):
            if not layer.trainable:
                set_trainable(layer, False)  # from its config, a layer does not freeze the layers inside it
        classifier = cls(backbone, **config)
        classifier.class_names = names
        return classifier


def _read_classes(classes: Any) -> tuple[int, list[str]]:
    if isinstance(classes, numbers.Integral) and int(classes) >= 1:
        return int(classes), [str(i) for i in range(max(int(classes), 2))]
    names = [str(name) for name in classes] if np.iterable(classes) and not isinstance(classes, str) else []
    if len(names) < 2 or len(set(names)) < len(names):
        raise ValueError(f"`classes` must be a count, or two or more different names. Received: classes={classes!r}")
    return len(names), names
