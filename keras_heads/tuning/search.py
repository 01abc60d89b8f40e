"""A search over recipes, in which each trial is what `train` would do."""

import contextlib
import io
import json
import logging
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import keras_tuner
import numpy as np
from filelock import FileLock, Timeout

from keras_heads import backbones, progress
from keras_heads.data import Data
from keras_heads.durable import write_json
from keras_heads.training import Recipe, Trained, distribution, train
from keras_heads.training.building import assemble, make_backbone
from keras_heads.training.cache import FeatureCache
from keras_heads.training.cutting import cut_at_head
from keras_heads.training.descent import descend
from keras_heads.training.head_solving import HeadSolver, convex_loss
from keras_heads.training.training import finish
from keras_heads.tuning.space import Space

log = logging.getLogger("keras_heads")


class _Heads:
    """Trials on one frozen backbone. They share its features, the solver and the model itself."""

    def __init__(self, data: Data, recipe: Recipe, backbone: keras.Model) -> None:
        self.data = data
        self.model = assemble(recipe, backbone, data.class_names, standardize=True)
        backbones.freeze(self.model.backbone)
        self.cache = FeatureCache(cut_at_head(self.model).frozen, data.counts["train"])
        self.features = self.cache(data.splits["train"]), self.cache(data.splits["validation"])
        self.solver = HeadSolver(self.features[0], None, len(data.class_names))

    def train(self, recipe: Recipe) -> Trained:
        keras.utils.set_random_seed(recipe.seed)
        trained = Trained(self.model, self.solver.apply(self.model, recipe), self.data, cache=self.cache)
        if self.solver.sampled or not convex_loss(recipe)[1]:
            record = descend(self.model, trained.recipe, *self.features)
            trained.history, trained.best_epoch = record.history, record.best_epoch
        return trained

    def save(self, trained: Trained, folder: Path) -> None:
        np.savez(folder / "head.npz", *self.model.head.get_weights())

    def load(self, folder: Path) -> Any:
        with np.load(folder / "head.npz") as file:
            self.model.head.set_weights(list(file.values()))
        assert self.model.network.standardize is not None
        self.model.network.standardize.set_weights([self.solver.mean, self.solver.scale])
        return self.model


class _Networks:
    """Trials that each train a network of their own."""

    cache = None

    def __init__(self, data: Data) -> None:
        self.data = data

    def train(self, recipe: Recipe) -> Trained:
        keras.backend.clear_session()
        return train(self.data, recipe)

    def save(self, trained: Trained, folder: Path) -> None:
        trained.model.save(folder / "model.keras")

    def load(self, folder: Path) -> Any:
        return keras.saving.load_model(folder / "model.keras")


class _Tuner(keras_tuner.Tuner):
    def __init__(self, trainer: Any, recipe: Recipe, space: Space, depth: int, trials: int, folder: Path) -> None:
        self.trainer, self.recipe, self.space, self.depth, self.trials = trainer, recipe, space, depth, trials
        objective = keras_tuner.Objective("val_accuracy", "max")
        oracle = keras_tuner.oracles.RandomSearchOracle(objective, trials, seed=recipe.seed + 1)
        with contextlib.redirect_stdout(io.StringIO()):  # it announces a reload there
            super().__init__(oracle, lambda hp: space.sample(hp, depth), directory=str(folder), project_name="trials")
        oracle.verbose = 0

    def chosen(self, trial: Any) -> Recipe:
        choices = self.space.sample(trial.hyperparameters, self.depth)
        if self.recipe.strategy == "scratch" and not choices["freeze"]:
            choices |= {"strategy": "scratch", "freeze": None}
        if choices["loss"] == self.recipe.loss and len(self.space.loss) == 1:
            choices["loss_options"] |= self.recipe.loss_options
        return self.recipe.replace(**choices)

    def run_trial(self, trial: Any) -> dict[str, float]:
        try:
            with progress.part(int(trial.trial_id) + 1, self.trials):
                trained = self.trainer.train(self.chosen(trial))
            accuracy = float(np.mean(~trained.mistakes("validation")))
            if all(accuracy >= best.score - 1e-6 for best in self.oracle.get_best_trials(1) if best.score is not None):
                folder = Path(self.get_trial_dir(trial.trial_id))
                self.trainer.save(trained, folder)
                outcome = {
                    "history": trained.history,
                    "best_epoch": trained.best_epoch,
                    "options": trained.recipe.loss_options,
                }
                write_json(folder / "outcome.json", outcome)
        except OSError as error:  # a full disk is no fault of this trial's choices
            raise keras_tuner.errors.FatalValueError(f"Trial {trial.trial_id} could not be saved: {error}") from error
        values = ", ".join(f"{key} {value}" for key, value in trial.hyperparameters.values.items())
        log.info("Trial %s: validation accuracy %.2f%% with %s", trial.trial_id, 100 * accuracy, values)
        return {"val_accuracy": accuracy}

    def on_trial_end(self, trial: Any) -> None:
        if trial.message:
            log.warning("Trial %s failed: %s", trial.trial_id, trial.message.strip().splitlines()[-1])
        super().on_trial_end(trial)


def search(
    source: Any, recipe: Recipe | None = None, trials: int = 20, space: Space | None = None, folder: Path | None = None
) -> tuple[Trained | None, list[dict[str, Any]]]:
    """Try random recipes, and return the best on the validation split, with a record of all.

    Args:
        source: `Data`, or anything that `data.load` reads.
        recipe: What the trials share. Its strategy decides what is searched by default: only
            heads, or a network trained from scratch, or fine-tuning.
        trials: At most this many; fewer if the space runs out.
        space: What to search.
        folder: Keeps the trials, so that a search resumes. KerasTuner's chief and workers share it.
            It must belong to this search alone; `keras_heads.tune` sees to that.

    Returns:
        The best `Trained`, or `None` on a worker; and each trial's `choices` and `accuracy`.
    """
    recipe = recipe or Recipe()
    data = recipe.load(source)
    if "validation" not in data.splits or trials < 1:
        raise ValueError("A search needs at least one trial and a validation split; add images to each class.")
    recipe = recipe.resolved(data)
    keras.utils.set_random_seed(recipe.seed)
    backbone = make_backbone(recipe, data.image_shape)
    backbones.freeze(backbone, None if recipe.strategy == "head" else 0)
    depth = backbones.depth(backbone)
    space = (space or Space()).completed(backbone, pretrained=recipe.strategy != "scratch")
    trainer: Any = _Networks(data)
    if space.freeze == [depth] and len(space.scales) == 1 and recipe.augment == "none":
        trainer = _Heads(data, recipe.replace(scales=space.scales[0], companions=None), backbone)
    with contextlib.ExitStack() as stack:
        folder = folder or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.mkdir(parents=True, exist_ok=True)
        try:
            tuner = _Tuner(trainer, recipe, space, depth, trials, folder)
        except json.JSONDecodeError:
            if not distribution.is_chief():
                raise
            log.warning("The interruption damaged KerasTuner's record, so the search starts again.")
            shutil.rmtree(folder / "trials")
            tuner = _Tuner(trainer, recipe, space, depth, trials, folder)
        if not distribution.is_chief():
            with FileLock(folder / f"{tuner.tuner_id}.alive"):
                tuner.search()
            return None, []
        with _watching_workers(tuner, folder):
            tuner.search()
        done = [trial for trial in tuner.oracle.trials.values() if trial.status == "COMPLETED"]
        if not done:
            raise ValueError("Every trial failed; see the messages above.")
        best = max(sorted(done, key=lambda trial: trial.trial_id), key=lambda trial: trial.score)
        kept = Path(tuner.get_trial_dir(best.trial_id))
        outcome = json.loads((kept / "outcome.json").read_text("utf-8"))
        chosen = tuner.chosen(best).replace(loss_options=outcome["options"])
        trained = Trained(trainer.load(kept), chosen, data, outcome["history"], outcome["best_epoch"], trainer.cache)
    record = [{"choices": trial.hyperparameters.values, "accuracy": trial.score} for trial in done]
    return finish(trained), sorted(record, key=lambda entry: -entry["accuracy"])


@contextlib.contextmanager
def _watching_workers(tuner: _Tuner, folder: Path) -> Iterator[None]:
    """Give up the trial of a worker that has died, for which KerasTuner's chief would wait for ever."""
    if "KERASTUNER_ORACLE_IP" not in os.environ:
        yield
        return
    oracle, ended = tuner.oracle, threading.Event()

    def watch() -> None:
        while not ended.wait(1):
            for worker in set(oracle.tuner_ids) | set(oracle.ongoing_trials):
                with contextlib.suppress(Timeout), FileLock(folder / f"{worker}.alive").acquire(blocking=False):
                    if (trial := oracle.ongoing_trials.get(worker)) is not None:
                        log.warning("The worker %s has died, and trial %s with it.", worker, trial.trial_id)
                        trial.status = "FAILED"
                        oracle.end_trial(trial)
                    oracle.tuner_ids.discard(worker)

    tuner.save()
    (folder / "open").touch()
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
        (folder / "open").unlink()
