"""A `Classifier` for KerasTuner's stock tuners."""

import hashlib
import os
from collections.abc import Sequence
from typing import Any

import keras
import keras_tuner
import numpy as np

from keras_heads import backbones, batches
from keras_heads.backbones.networks import NETWORKS
from keras_heads.callbacks import AlternatingClassifierUpdate
from keras_heads.classifier import Classifier
from keras_heads.classifier.network import CACHED
from keras_heads.data import Data, Split
from keras_heads.losses.targets import checked_targets
from keras_heads.training.building import assemble, default_rate, unfreeze
from keras_heads.training.cache import FeatureCache, model_key
from keras_heads.training.cutting import cut_at_head
from keras_heads.training.head_solving import HeadSolver, convex_loss
from keras_heads.training.recipe import Recipe
from keras_heads.tuning.space import Space
from keras_heads.types import Array

type Features = tuple[Split, Array | None]


class HyperClassifier(keras_tuner.HyperModel):
    """Searches the loss and its parameters, companions, scales, freeze depth and learning rate.

    Each trial has its own copy of the backbone. Where all of it is frozen, the images pass through it
    once for the whole search, so a dataset's random augmentation is drawn once; and a convex head
    is solved instead of trained. Tune on `val_accuracy`: different losses cannot be compared.

    Args:
        backbone: A model, or a name for `backbones.load`.
        classes: As in `Classifier`.
        pretrained: Whether the backbone has learned already. Its trials then start from the solved
            head, with `fuse="auto"`. By default true for a frozen model, and for a name with weights.
        fuse: As in `Classifier`, to overrule that.
        input_shape: For a backbone given by name.
        metrics: Logged beside the accuracy.
        space: The fields of `Space`: one value fixes a choice, and a list narrows it.
    """

    def __init__(
        self,
        backbone: keras.Model | str | os.PathLike[str],
        classes: int | Sequence[str],
        pretrained: bool | None = None,
        fuse: str | Sequence[str] | None = None,
        input_shape: Sequence[int] | None = None,
        metrics: Sequence[Any] = (),
        **space: Any,
    ) -> None:
        super().__init__()
        given = isinstance(backbone, keras.Model)
        self.backbone = backbones.copy(backbone) if given else backbones.load(backbone, input_shape)
        if pretrained is None:
            pretrained = not self.backbone.trainable_weights if given else backbone not in NETWORKS
        self.classes, self.pretrained, self.metrics = classes, pretrained, list(metrics)
        self.fuse = ("auto" if pretrained else ()) if fuse is None else fuse
        self.space = Space(**space).completed(self.backbone, pretrained)
        self.depth = backbones.depth(self.backbone)
        # Only what the user chose counts, so that a stored search outlives a change of defaults.
        chosen = sorted(space.items())
        described = (chosen, self.fuse, np.asarray(classes).tolist(), pretrained, self.backbone.count_params())
        self.signature = hashlib.sha256(ascii(described).encode()).hexdigest()[:12]
        self._remembered: dict[Any, Any] = {}

    def project_name(self, data: Data) -> str:
        """Return a name for the tuner's folder that changes with the space, the backbone's weights and the data.

        Under one fixed name, KerasTuner would answer a changed search with the old result.
        """
        return hashlib.sha256(f"{self.signature}{model_key(self.backbone)}{data.fingerprint}".encode()).hexdigest()[:16]

    def recipe(self, hp: keras_tuner.HyperParameters) -> Recipe:
        """Return the choices in `hp`."""
        if hp.Fixed("space", self.signature) != self.signature:
            raise keras_tuner.errors.FatalValueError(
                "This tuner's folder holds a search over another space or backbone; "
                "pass `overwrite=True` or another `project_name`."
            )
        return Recipe(fuse=self.fuse, **self.space.sample(hp, self.depth))

    def build(self, hp: keras_tuner.HyperParameters) -> Classifier:
        """Return the compiled classifier for `hp`."""
        recipe = self.recipe(hp)
        backbone = self.backbone if recipe.scales else backbones.copy(self.backbone)
        model = assemble(recipe, backbone, self.classes, self.pretrained or recipe.strategy == "head")
        if recipe.freeze is None:
            backbones.freeze(model.backbone)
        elif self.pretrained and (recipe.freeze or not self.backbone.trainable_weights or len(self.space.freeze) > 1):
            unfreeze(model.backbone, recipe.freeze)
        elif recipe.freeze:
            backbones.freeze(model.backbone, recipe.freeze)
        metrics = [m if isinstance(m, str) else type(m).from_config(m.get_config()) for m in self.metrics]
        optimizer = keras.optimizers.Adam(default_rate(recipe, model))
        model.compile(optimizer, recipe.make_loss(), metrics=["accuracy", *metrics])
        optimizer.build(model.trainable_variables)  # or loading a trial's checkpoint would warn
        return model

    def fit(self, hp: keras_tuner.HyperParameters, model: Classifier, x: Any, y: Any = None, **options: Any) -> Any:
        """Train one trial. `tuner.search` passes its arguments, which are those of `Model.fit`."""
        recipe = self.recipe(hp)
        train, validation = _parts(x, y, options)
        class_weight = options.get("class_weight")
        callbacks = list(options.pop("callbacks", None) or ())
        solvers = [c for c in callbacks if isinstance(c, AlternatingClassifierUpdate)]
        callbacks = [c for c in callbacks if c not in solvers]
        if model.network.standardize is not None:
            cut_at_head(model)
            features, weights = self._features(model, recipe, train, options.get("steps_per_epoch"))
            if not options.get("initial_epoch"):  # Hyperband resumes a trial with its weights
                self._solver(model, features, weights, class_weight).apply(model, recipe)
        if recipe.strategy != "head":
            if recipe.loss == "radius-margin" and recipe.alternate:
                # A user's own callback lends its settings, but reads only what this trial trains on.
                settings = (solvers[0].every, solvers[0].max_samples) if solvers else ()
                callbacks.insert(0, AlternatingClassifierUpdate(train[0], train[1], *settings))
            return model.fit(
                train[0],
                train[1],
                sample_weight=train[2],
                validation_data=_packed(validation),
                callbacks=callbacks,
                **options,
            )
        held = validation and _cached(*self._features(model, recipe, validation, options.get("validation_steps")))
        if convex_loss(recipe)[1]:
            return _report(model, _cached(features, weights), held, callbacks, options.get("initial_epoch", 0))
        rows, labels, _ = _cached(features, weights)
        options |= {"steps_per_epoch": None, "validation_steps": None}
        return model.fit(rows, labels, sample_weight=weights, validation_data=held, callbacks=callbacks, **options)

    def _features(self, model: Classifier, recipe: Recipe, part: tuple[Any, ...], steps: int | None) -> Features:
        x = part[0]
        # Arrays can change in place, so they are known by their content. A dataset cannot.
        identity = tuple(_digest(a) for a in part) if isinstance(x, np.ndarray) else id(x)
        key = (identity, recipe.scales and tuple(recipe.scales))
        if key not in self._remembered:
            assert model.network.cut is not None
            frozen = model.network.cut.frozen
            if isinstance(getattr(x, "split", None), Split):
                found: Features = FeatureCache(frozen, len(x.split))(x.split), None
            else:
                stream = batches.batches(*part)
                stream = (
                    stream
                    if steps is None or isinstance(x, np.ndarray)
                    else (b for _, b in zip(range(steps), stream, strict=False))
                )
                rows, labels, weights = batches.collect(batches.forward(frozen), stream)
                labels = checked_targets(labels, len(model.class_names)).argmax(axis=1).astype("int32")
                found = Split(rows, np.arange(len(rows)), labels, np.arange(len(rows))), weights
            self._remembered[key] = found, x  # holding x keeps its id from being reused
        return self._remembered[key][0]

    def _solver(self, model: Classifier, features: Split, weights: Array | None, class_weight: Any) -> HeadSolver:
        key = (id(features), repr(class_weight))
        if key not in self._remembered:
            if class_weight:
                weights = np.array([class_weight.get(label, 1.0) for label in features.labels.tolist()])
            self._remembered[key] = HeadSolver(features, None, len(model.class_names), weights)
        return self._remembered[key]


def _digest(array: Any) -> Any:
    return None if array is None else (np.shape(array), hashlib.sha256(np.ascontiguousarray(array).data).digest())


def _parts(x: Any, y: Any, options: dict[str, Any]) -> tuple[tuple[Any, ...], Any]:
    """Take the training and validation data out of `fit`'s arguments, each as (x, y, weights)."""
    train = (x, y, options.pop("sample_weight", None))
    validation, share = options.pop("validation_data", None), options.pop("validation_split", 0)
    if validation is not None:
        return train, keras.utils.unpack_x_y_sample_weight(validation)
    if not share:
        return train, None
    if y is None:
        raise keras_tuner.errors.FatalValueError("`validation_split` needs arrays; pass `validation_data`.")
    end = int(len(y) * (1 - share))
    first, second = (tuple(None if a is None else a[rows] for a in train) for rows in (slice(end), slice(end, None)))
    return first, second


def _packed(part: Any) -> Any:
    return part and (part[0] if part[1] is None else keras.utils.pack_x_y_sample_weight(*part))


def _cached(features: Split, weights: Array | None) -> tuple[Any, ...]:
    return {CACHED: features.images()}, features.labels, weights


def _report(model: Classifier, train: Any, validation: Any, callbacks: list[Any], epoch: int) -> Any:
    """Show the callbacks a solved head as one epoch, so that the tuner scores it and saves it."""
    logs: dict[str, float] = {}
    for prefix, part in (("", train), ("val_", validation)):
        if part is not None:
            scores = model.evaluate(*part[:2], sample_weight=part[2], batch_size=512, return_dict=True, verbose=0)
            logs |= {prefix + name: value for name, value in scores.items()}
    listeners = keras.callbacks.CallbackList(
        callbacks, add_history=True, model=model, epochs=epoch + 1, steps=0, verbose=0
    )
    listeners.on_train_begin()
    listeners.on_epoch_begin(epoch)
    listeners.on_epoch_end(epoch, logs)
    listeners.on_train_end(logs)
    return model.history
