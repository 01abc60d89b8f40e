"""Better ways to train any Keras model as a classifier, from a folder of images to a SavedModel."""

import importlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from keras_heads import analysis, backbones, baselines, callbacks, data, layers, lenet, losses, training, tuning
    from keras_heads.classifier import Classifier
    from keras_heads.finished_run import Run
    from keras_heads.runs import run, tune
    from keras_heads.training import Recipe, compare, train

__all__ = [
    "Classifier",
    "Recipe",
    "Run",
    "analysis",
    "backbones",
    "baselines",
    "callbacks",
    "compare",
    "data",
    "layers",
    "lenet",
    "losses",
    "run",
    "train",
    "training",
    "tune",
    "tuning",
]

_HOMES = {
    "Classifier": "classifier",
    "Run": "finished_run",
    **dict.fromkeys(("run", "tune"), "runs"),
    **dict.fromkeys(("Recipe", "compare", "train"), "training"),
}


def __getattr__(name: str) -> Any:
    """Import each part when it is first used."""
    if name not in __all__:
        raise AttributeError(f"module 'keras_heads' has no attribute {name!r}")
    module = importlib.import_module(f"keras_heads.{_HOMES.get(name, name)}")
    return getattr(module, name) if name in _HOMES else module


def __dir__() -> list[str]:
    return __all__


# Importing the package registers its classes for `load_model`. The command line does that later,
# so that `--help` need not wait for TensorFlow.
if Path(sys.argv[0] if sys.argv else "").stem != "keras-heads" and sys.orig_argv[1:3] != ["-m", "keras_heads"]:
    importlib.import_module("keras_heads.classifier")
    importlib.import_module("keras_heads.lenet")
