"""The four strategies."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from keras_heads import backbones
from keras_heads.classifier import Classifier
from keras_heads.data import Data
from keras_heads.training.building import assemble, default_rate, make_backbone, unfreeze
from keras_heads.training.cache import FeatureCache
from keras_heads.training.cutting import cut_at_frozen_end, cut_at_head
from keras_heads.training.descent import descend
from keras_heads.training.head_solving import HeadSolver, convex_loss
from keras_heads.training.recipe import Recipe
from keras_heads.training.trained import Trained

log = logging.getLogger("keras_heads")


def train(
    source: Any,
    recipe: Recipe | None = None,
    *,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    checkpoints: Path | None = None,
    distribute: Any = None,
    **choices: Any,
) -> Trained:
    """Train a classifier, keep its best validation epoch, and calibrate it. Nothing is written; see `run`.

    Args:
        source: `Data`, or anything that `data.load` reads.
        recipe: How to train.
        callbacks: Passed on to `fit`.
        checkpoints: A folder in which the last epoch is kept, and from which training resumes.
        distribute: A `tf.distribute` strategy.
        choices: Fields of `Recipe`, such as `loss="noisy-softmax"`.
    """
    recipe = (recipe or Recipe()).replace(**choices)
    data = recipe.load(source)
    recipe = recipe.resolved(data)
    keras.utils.set_random_seed(recipe.seed)
    scratch = recipe.strategy == "scratch"
    model = assemble(recipe, make_backbone(recipe, data.image_shape), data.class_names, standardize=not scratch)
    options = {"folder": checkpoints, "strategy": distribute, "callbacks": callbacks}
    if not scratch:
        return finish(_transfer(model, recipe, data, options))
    backbones.freeze(model.backbone, 0)
    record = descend(model, recipe, data.splits["train"], data.splits.get("validation"), **options)
    return finish(Trained(model, recipe, data, record.history, record.best_epoch))


def _transfer(model: Classifier, recipe: Recipe, data: Data, options: dict[str, Any]) -> Trained:
    images = data.splits["train"], data.splits.get("validation")
    count = 0
    if recipe.strategy == "freeze":
        count = backbones.depth(model.backbone) // 2 if recipe.freeze is None else recipe.freeze
        backbones.freeze(model.backbone, count)  # refuses a bad count before the slow part
        recipe = recipe.replace(freeze=count)
    backbones.freeze(model.backbone)
    cache = FeatureCache(cut_at_head(model).frozen, len(images[0]))
    features = cache(images[0]), images[1] and cache(images[1])
    solver = HeadSolver(*features, len(data.class_names))
    recipe = solver.apply(model, recipe)
    solved = Trained(model, recipe, data, cache=cache)
    exact = convex_loss(recipe)[1]
    if recipe.strategy == "head" and exact and not solver.sampled and recipe.augment == "none":
        return solved
    del solver
    accuracy = None
    if images[1] is not None and (exact or recipe.strategy != "head"):
        accuracy = float(1 - solved.mistakes("validation").mean())
    if recipe.strategy != "head":
        unfreeze(model.backbone, count)
    inputs = images
    if recipe.augment == "none" and options["strategy"] is None:
        if recipe.strategy == "head":
            inputs = features
        elif recipe.epochs != 1 and (cut := cut_at_frozen_end(model, len(images[0]))) is not None:
            at_cut = FeatureCache(cut.frozen)
            inputs = at_cut(images[0]), images[1] and at_cut(images[1])
    record = descend(model, recipe, *inputs, to_beat=accuracy, **options)
    if not record.best_epoch:
        log.info("No epoch beat the solved head on the validation split, so that is kept.")
    unchanged = not record.best_epoch or recipe.strategy == "head"
    return Trained(model, recipe, data, record.history, record.best_epoch, cache if unchanged else None)


def finish(trained: Trained) -> Trained:
    """Calibrate the model on the validation split, and compile it afresh, since its schedule has run out."""
    model, validation = trained.model, trained.data.splits.get("validation")
    model.network.cut = None
    if validation is not None:
        model.calibrate_on_features(trained.features("validation"), validation.labels)
    optimizer = keras.optimizers.Adam(default_rate(trained.recipe, model) / 10)
    model.compile(optimizer, trained.recipe.make_loss(), metrics=["accuracy"])
    optimizer.build(model.trainable_variables)
    return trained
