"""What each method adds to an epoch, beside plain Keras with the same network.

python benchmarks/overhead.py MNIST.npz [--steps 150]
"""

import argparse
import time
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from scipy import special
from sklearn.linear_model import LogisticRegression

import keras_heads as kh
from keras_heads.callbacks.solver import HeadProblem

BATCH = 128


def network() -> keras.Model:
    """The convnet of Keras's MNIST example, without its last layer."""
    stack = [layers.Conv2D(32, 3, activation="relu"), layers.MaxPooling2D(), layers.Conv2D(64, 3, activation="relu")]
    tail = [layers.MaxPooling2D(), layers.Flatten(), layers.Dropout(0.5)]
    return keras.Sequential([keras.Input((28, 28, 1)), layers.Rescaling(1 / 255), *stack, *tail])


def steps(make: Any, classes: int, x: Any, y: Any, args: argparse.Namespace) -> tuple[dict[str, float], dict[str, Any]]:
    """Return each method's seconds a step: the median, with the methods taking steps in turn."""
    plain = "sparse_categorical_crossentropy"
    methods = {
        "plain Keras": (keras.Sequential([make(), layers.Dense(classes, "softmax")]), plain),
        "noisy softmax": (kh.Classifier(make(), classes), kh.losses.NoisySoftmax()),
        "radius-margin": (kh.Classifier(make(), classes), kh.losses.RadiusMargin()),
    }
    if x.ndim == 4:
        methods["companions"] = (kh.Classifier(make(), classes, companions="auto"), plain)
    dataset = tf.data.Dataset.from_tensor_slices((x[: 20 * BATCH], y[: 20 * BATCH])).batch(BATCH, True).cache().repeat()
    stream, times = iter(dataset), {name: [] for name in methods}
    for model, loss in methods.values():
        model.compile("adam", loss, metrics=["accuracy"])
        model.make_train_function()
    for _ in range(args.steps):
        for name, (model, _) in methods.items():
            start = time.perf_counter()
            model.train_function(stream)
            times[name].append(time.perf_counter() - start)
    best = {name: float(np.median(values)) for name, values in times.items()}
    for name, seconds in best.items():
        print(f"| {name} | {1000 * seconds:.1f} ms a step | {seconds / best['plain Keras'] - 1:+.1%} |")
    return best, {name: model for name, (model, _) in methods.items()}


def solvers(x: Any, y: Any, penalty: float = 0.01) -> None:
    """Time two solutions of one softmax head, and print the objective that each reaches."""
    targets = np.eye(y.max() + 1, dtype="float32")[y]

    def scikit_learn() -> tuple[Any, Any]:
        found = LogisticRegression(C=1 / (penalty * len(x))).fit(x, y)
        return found.coef_.T, found.intercept_

    def ours() -> tuple[Any, Any]:
        return HeadProblem(x, targets).solve("softmax", penalty, tolerance=3e-3)

    for solve in (ours, scikit_learn):
        start = time.perf_counter()
        kernel, bias = solve()
        seconds = time.perf_counter() - start
        loss = -(targets * special.log_softmax(x @ kernel + bias, axis=1)).sum() / len(x)
        objective = loss + penalty / 2 * np.square(kernel).sum()
        print(f"| solving softmax for {len(x):,} images, {solve.__name__} | {seconds:.1f} s | {objective:.4f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("--steps", type=int, default=150)
    args = parser.parse_args()
    train = kh.data.load(args.source, validation_split=0).splits["train"]
    x, y = train.images().astype("float32"), train.labels
    best, models = steps(network, 10, x, y, args)

    model, update = models["radius-margin"], kh.callbacks.AlternatingClassifierUpdate(x, y)
    update.set_model(model)
    update.solve()
    model.fit(x[-BATCH * 40 :], y[-BATCH * 40 :], BATCH, verbose=0)
    start = time.perf_counter()
    update.solve()
    solve, count = time.perf_counter() - start, len(x) / BATCH
    more = (count * best["radius-margin"] + solve) / (count * best["plain Keras"]) - 1
    print(f"| with the alternating update | {solve:.2f} s an epoch of {len(x):,} images | {more:+.1%} |")

    print("A head alone, with 2,048 features and 1,000 classes:")
    rng = np.random.default_rng(0)
    y = rng.permutation(5000) % 1000
    x = (rng.normal(size=(1000, 2048))[y] * 0.3 + rng.normal(size=(len(y), 2048))).astype("float32")
    steps(lambda: keras.Sequential([keras.Input((2048,)), layers.Identity()]), 1000, x, y, args)
    solvers(x, y)


if __name__ == "__main__":
    main()
