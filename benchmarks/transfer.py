"""From photos to a model, each contender a whole process with an empty feature cache.

    python benchmarks/transfer.py PHOTOS BACKBONE.keras [--size 160] [--contenders usual expert ...]

PHOTOS has train/, validation/ and test/ folders of classes. The backbone takes pixels in 0..255.
"""

import argparse
import itertools
import json
import os
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

from timing import process

SPLITS = ("train", "validation", "test")
EPOCHS, TRIALS = 10, 20
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # the command line turns it on, so its rivals get it too


def read(args: argparse.Namespace) -> tuple[list[Any], Any, int]:
    import keras

    size = (args.size, args.size)
    parts = [
        keras.utils.image_dataset_from_directory(args.photos / name, image_size=size, verbose=False) for name in SPLITS
    ]
    backbone = keras.saving.load_model(args.backbone)
    backbone.trainable = False
    keras.utils.set_random_seed(0)
    return parts, backbone, len(parts[0].class_names)


def usual(args: argparse.Namespace) -> dict[str, float]:
    """The transfer learning guide's recipe: a frozen backbone, flips and rotations, ten epochs."""
    import keras
    from keras import layers

    (train, validation, test), backbone, classes = read(args)
    stack = [layers.RandomFlip("horizontal"), layers.RandomRotation(0.1), backbone, layers.GlobalAveragePooling2D()]
    model = keras.Sequential(
        [keras.Input((args.size, args.size, 3)), *stack, layers.Dropout(0.2), layers.Dense(classes)]
    )
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
    start = time.perf_counter()
    model.fit(train.cache().prefetch(2), validation_data=validation.cache(), epochs=EPOCHS, verbose=0)
    fitting = time.perf_counter() - start
    return {"error": 1 - model.evaluate(test, verbose=0)[1], "fit_seconds": fitting}


def features(args: argparse.Namespace) -> tuple[list[Any], int]:
    import keras
    import numpy as np

    parts, backbone, classes = read(args)
    model = keras.Sequential([backbone, keras.layers.GlobalAveragePooling2D()])
    pairs = [[(model.predict_on_batch(x), y) for x, y in part] for part in parts]
    return [tuple(np.concatenate(column) for column in zip(*part, strict=True)) for part in pairs], classes


def expert(args: argparse.Namespace) -> dict[str, float]:
    """Features once, then `LogisticRegressionCV` on the training and validation images."""
    import numpy as np
    from sklearn.linear_model import LogisticRegressionCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    (train, validation, test), _ = features(args)
    model = make_pipeline(StandardScaler(), LogisticRegressionCV())
    return {"error": 1 - model.fit(*map(np.concatenate, zip(train, validation, strict=True))).score(*test)}


def stock_tuner(args: argparse.Namespace) -> dict[str, float]:
    """KerasTuner's random search over dense heads, on features that were cached by hand."""
    import keras
    import keras_tuner

    (train, validation, test), classes = features(args)

    def build(hp: Any) -> Any:
        dense = keras.layers.Dense(
            classes, kernel_regularizer=keras.regularizers.L2(hp.Float("l2", 1e-6, 1e-2, sampling="log"))
        )
        model = keras.Sequential(
            [keras.Input(train[0].shape[1:]), keras.layers.Dropout(hp.Float("dropout", 0, 0.5)), dense]
        )
        optimizer = keras.optimizers.Adam(hp.Float("rate", 3e-4, 1e-2, sampling="log"))
        model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
        return model

    with tempfile.TemporaryDirectory() as folder:
        tuner = keras_tuner.RandomSearch(build, "val_accuracy", TRIALS, seed=1, directory=folder)
        tuner.search(*train, validation_data=validation, epochs=EPOCHS, verbose=0)
        return {"error": 1 - tuner.get_best_models()[0].evaluate(*test, verbose=0)[1]}


def hyper_classifier(args: argparse.Namespace) -> dict[str, float]:
    """The same stock tuner over `HyperClassifier`."""
    import keras
    import keras_tuner

    import keras_heads as kh

    data, backbone = kh.data.load(args.photos, args.size), keras.saving.load_model(args.backbone)
    backbone.trainable = False
    with tempfile.TemporaryDirectory() as folder:
        hypermodel = kh.tuning.HyperClassifier(backbone, data.class_names)
        tuner = keras_tuner.RandomSearch(hypermodel, "val_accuracy", TRIALS, seed=1, directory=folder)
        tuner.search(data.train, validation_data=data.validation, epochs=EPOCHS, verbose=0)
        return {"error": 1 - tuner.get_best_models()[0].evaluate(data.test, verbose=0)[1]}


def command(*arguments: Any) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        result = process("-m", "keras_heads", *arguments, "--out", folder)
        return {**result, "error": 1 - json.loads(Path(folder, "metrics.json").read_text())["test"]["accuracy"]}


def tenfold(photos: Path, *options: Any) -> dict[str, float]:
    """Train on ten different crops of each photo."""
    from PIL import Image

    with tempfile.TemporaryDirectory() as folder:
        for path in photos.glob("*/*/*"):
            target = Path(folder, path.relative_to(photos))
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, target)
            image = Image.open(path).convert("RGB")
            for left, top in itertools.product((1, 2, 3), repeat=2):
                image.crop((left, top, *image.size)).save(target.with_name(f"{path.stem}-{left}{top}.jpg"))
        return command("train", folder, *options)


IN_PYTHON = {function.__name__: function for function in (usual, expert, stock_tuner, hyper_classifier)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("backbone")
    parser.add_argument("--size", type=int, default=160)
    parser.add_argument("--contenders", nargs="+", default=["train", "tune", "no_flags", "tenfold", *IN_PYTHON])
    parser.add_argument("--only", choices=IN_PYTHON, help="run one contender in this process")
    args = parser.parse_args()
    if args.only:
        print(json.dumps(IN_PYTHON[args.only](args)))
        return
    options = ("--backbone", args.backbone, "--image-size", args.size)
    ours = {
        "train": lambda: command("train", args.photos, *options),
        "tune": lambda: command("tune", args.photos, *options, "--trials", TRIALS),
        "no_flags": lambda: command("train", args.photos),
        "tenfold": lambda: tenfold(args.photos, *options),
    }
    for name in args.contenders:
        result = (
            ours[name]()
            if name in ours
            else process(__file__, args.photos, args.backbone, "--size", args.size, "--only", name)
        )
        print(
            f"| {name} | {result['seconds']:.0f} s | {result['error']:.1%} | {result['peak_gb']:.1f} GB |", flush=True
        )
        if name == "usual":
            print(f"{TRIALS} trials of it would take {TRIALS} × {result['fit_seconds']:.0f} s.", flush=True)


if __name__ == "__main__":
    main()
