"""The main job: from a source to a folder with a model, its export, its metrics and its report."""

import itertools
import json
import logging
import os
import re
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

import keras

from keras_heads import run_folder
from keras_heads.analysis.report import write_report
from keras_heads.data import Data
from keras_heads.durable import write_json
from keras_heads.finished_run import FORMAT_VERSION, PathLike, Run
from keras_heads.training import Recipe, Trained, distribution, train
from keras_heads.training.cache import model_key

log = logging.getLogger("keras_heads")

PACKAGES = ("keras-heads", "keras", "keras-hub", "keras-tuner", "tensorflow", "numpy", "pillow")


def run(
    source: Any,
    out: PathLike | None = None,
    recipe: Recipe | None = None,
    *,
    overwrite: bool = False,
    distribute: Any = None,
    command: str | None = None,
    **choices: Any,
) -> Run | None:
    """Do what `keras-heads train` does: train, then write a run folder. An interrupted call resumes.

    Args:
        source, recipe, distribute, choices: As in `train`.
        out: The folder. By default a new one under `saved_models/`.
        overwrite: Whether to replace a run that is already there, once the new one is complete.
        command: What the report gives as the way to repeat the run.

    Returns:
        The `Run`; or `None` on a worker that is not the chief.
    """
    recipe = (recipe or Recipe()).replace(**choices)

    def job(data: Data, work: Path) -> tuple[Trained, dict[str, Any]]:
        return train(data, recipe, checkpoints=work, distribute=distribute), {}

    return _carry_out(job, source, out, recipe, {}, overwrite, command)


def tune(
    source: Any,
    out: PathLike | None = None,
    recipe: Recipe | None = None,
    *,
    trials: int = 20,
    space: dict[str, Any] | None = None,
    overwrite: bool = False,
    command: str | None = None,
    **choices: Any,
) -> Run | None:
    """Do what `keras-heads tune` does: search, then write the best trial as a run folder.

    An interrupted call resumes. `metrics.json` also lists the `trials`.

    Args:
        source, out, recipe, overwrite, command, choices: As in `run`. What the recipe sets is not searched.
        trials: At most this many.
        space: Fields of `tuning.Space`, to fix or narrow the search.
    """
    from keras_heads import tuning

    fixed = {key: [value] for key, value in choices.items() if key in tuning.Space.__annotations__}
    recipe = (recipe or Recipe()).replace(**choices)
    fixed = {**tuning.Space.fixed_by(recipe), **fixed, **(space or {})}

    def job(data: Data, work: Path) -> tuple[Any, dict[str, Any]]:
        best, record = tuning.search(data, recipe, trials, tuning.Space(**fixed), work / "tuner")
        return best, {"trials": record}

    return _carry_out(job, source, out, recipe, {"trials": trials, "space": fixed}, overwrite, command)


def _carry_out(
    job: Callable[[Data, Path], tuple[Trained, dict[str, Any]]],
    source: Any,
    out: PathLike | None,
    recipe: Recipe,
    settings: dict[str, Any],
    overwrite: bool,
    command: str | None,
) -> Run | None:
    """Run `job` on the source's data in a work folder, and publish what it trained with its extra metrics."""
    if out is not None and distribution.is_chief():
        run_folder.check_free(Path(out), overwrite)
    data = recipe.load(source)
    describe(data)
    plan = {"recipe": recipe.resolved(data).as_dict(), "data": data.fingerprint, **settings}
    if isinstance(recipe.backbone, keras.Model):
        plan["backbone"] = model_key(recipe.backbone)
    elif recipe.backbone is not None and Path(recipe.backbone).is_file():
        plan["backbone"] = Path(recipe.backbone).stat().st_mtime_ns
    plan = json.loads(json.dumps(plan))
    folder = _default_folder(source, plan) if out is None else Path(out)
    if not distribution.is_chief():
        if not settings:
            job(data, folder / run_folder.WORK / ("" if run_folder.unfinished_plan(folder) == plan else "nothing"))
        elif run_folder.wait_for_search(folder, plan):
            job(data, folder / run_folder.WORK)
        return None
    with run_folder.working(folder, plan, overwrite) as work:
        trained, extras = job(data, work)
        with run_folder.publishing(work) as draft:
            _write(trained, draft, {**extras, "command": command or _python_call(source, recipe, settings)})
    finished = Run(folder)
    finished.model = trained.model
    return finished


def describe(data: Data) -> None:
    """Log what was read, and what was not."""
    log.info("%s", data)
    for note in data.notes:
        log.warning("%s", note)
    for entry in data.skipped[:20]:
        log.warning("Skipped %s: %s.", entry["path"], entry["reason"])
    if len(data.skipped) > 20:
        log.warning("Skipped %d more files; metrics.json lists them all.", len(data.skipped) - 20)


def _default_folder(source: Any, plan: Any) -> Path:
    named = isinstance(source, str | os.PathLike)
    stem = re.sub(r"[^\w.-]", "-", Path(source).resolve().stem) if named else "run"
    folders = (Path("saved_models", stem if n == 1 else f"{stem}-{n}") for n in itertools.count(1))
    return next(f for f in folders if not run_folder.holds_run(f) and run_folder.unfinished_plan(f) in (None, plan))


def _python_call(source: Any, recipe: Recipe, settings: dict[str, Any]) -> str:
    defaults = Recipe().as_dict()
    choices = [f"{key}={value!r}" for key, value in recipe.as_dict().items() if value != defaults[key]]
    first = repr(os.fspath(source)) if isinstance(source, str | os.PathLike) else "data"
    choices += [f"{key}={value!r}" for key, value in settings.items()]
    return f"keras_heads.{'tune' if settings else 'run'}({', '.join([first, *choices])})"


def _write(trained: Trained, folder: Path, extras: dict[str, Any]) -> None:
    data = trained.data
    installed = {name: found.version for name in PACKAGES for found in metadata.distributions(name=name)}
    metrics = {
        "format_version": FORMAT_VERSION,
        "class_names": data.class_names,
        "image_shape": data.image_shape,
        "counts": data.counts,
        **trained.scores,
        "skipped": data.skipped,
        "notes": data.notes,
        "recipe": trained.recipe.as_dict(),
        "best_epoch": trained.best_epoch,
        "history": trained.history,
        "data_fingerprint": data.fingerprint,
        "versions": installed,
        **extras,
    }
    log.info("Saving the model, its export and the report.")
    trained.model.save(folder / "model.keras")
    trained.model.export(folder / "saved_model")
    write_report(trained, metrics, folder / "report.html")
    write_json(folder / "metrics.json", metrics)
