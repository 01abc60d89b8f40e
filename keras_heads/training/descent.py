"""Training by gradient descent, as a recipe describes it."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from keras_heads.callbacks import AlternatingClassifierUpdate
from keras_heads.classifier import Classifier
from keras_heads.classifier.network import CACHED
from keras_heads.data import Split
from keras_heads.data.augmentation import DISTORTIONS
from keras_heads.data.passes import Passes
from keras_heads.training import distribution
from keras_heads.training.building import default_rate
from keras_heads.training.checkpoints import Epochs
from keras_heads.training.recipe import Recipe

WARM_UP = 0.1  # of all steps


def _batches(split: Split, size: int, **options: Any) -> Any:
    """Return `Passes` for `fit`. Rows that are no images are marked as a `Cut`'s cached activations."""
    cached = len(split.store.shape) == 2
    return Passes(split, size, **options, pack=lambda rows: {CACHED: rows} if cached else rows).for_fit()


def descend(
    model: Classifier,
    recipe: Recipe,
    train: Split,
    validation: Split | None,
    to_beat: float | None = None,
    folder: Path | None = None,
    strategy: Any = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
) -> Epochs:
    """Train `model` by a resolved recipe, leave it with its best weights, and return the record."""
    assert recipe.epochs is not None and recipe.batch_size is not None
    replicas = 1 if strategy is None else strategy.num_replicas_in_sync
    batch = max(min(recipe.batch_size, len(train)) // replicas, 1) * replicas
    steps = len(train) // batch  # a last batch of a few images would upset batch normalisation
    warm_up = round(WARM_UP * steps * recipe.epochs)
    rate = default_rate(recipe, model)
    schedule = keras.optimizers.schedules.CosineDecay(
        rate / 25, steps * recipe.epochs - warm_up, warmup_target=rate, warmup_steps=warm_up
    )
    with contextlib.nullcontext() if strategy is None else strategy.scope():
        trainee = model
        if strategy is not None:
            trainee = Classifier.from_config(model.get_config())
            trainee.set_weights(model.get_weights())
        optimizer = keras.optimizers.AdamW(schedule, recipe.weight_decay)
        optimizer.exclude_from_weight_decay([w for w in trainee.trainable_weights if len(w.shape) < 2])
        trainee.compile(optimizer, recipe.make_loss(), metrics=["accuracy"])
        # A step that still has variables to create is traced twice.
        optimizer.build(trainee.trainable_variables)
        trainee.built_metrics(keras.ops.zeros((batch,), "int32"), keras.ops.zeros((batch, trainee.head.units)))
    record = Epochs(trainee, folder, to_beat)
    done = len(record.history)
    if strategy is not None and not distribution.agree(strategy, done):
        raise ValueError("The workers see different checkpoints; give them one shared output folder.")
    solver = []
    if recipe.loss == "radius-margin" and recipe.alternate:
        solver = [AlternatingClassifierUpdate(_batches(train, 128))]
    if done < recipe.epochs:
        passes, distortion = range(done, recipe.epochs), DISTORTIONS[recipe.augment]
        trainee.fit(
            _batches(train, batch, seed=recipe.seed, distortion=distortion, epochs=passes, drop_remainder=True),
            validation_data=None if validation is None else _batches(validation, 4 * batch),
            initial_epoch=done,
            epochs=recipe.epochs,
            steps_per_epoch=steps,
            callbacks=[*solver, record, *callbacks],
            shuffle=False,
            verbose=0,
        )
    record.restore_best()
    if trainee is not model:
        model.set_weights(trainee.get_weights())
    return record
