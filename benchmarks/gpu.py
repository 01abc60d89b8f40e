"""The layer and the losses on a GPU, through Keras's JAX backend, which compiles with XLA as TensorFlow does there.

KERAS_BACKEND=jax python benchmarks/gpu.py
"""

import functools
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import keras
import numpy as np
from multiscale import CASES, Case, images, in_torch, make_layer, table

import keras_heads as kh

LARGER = 4  # times the CPU's batch
CALLS = 20  # in a row, so that waiting for the device counts little


def milliseconds(function: Callable[[], Any], wait: Callable[[Any], Any] = jax.block_until_ready) -> float:
    times = []
    for _ in range(6):
        start = time.perf_counter()
        wait([function() for _ in range(CALLS)])
        times.append(time.perf_counter() - start)
    return 1000 * float(np.median(times[1:])) / CALLS


def lowered(case: Case, contender: str, training: bool) -> tuple[Any, tuple[Any, ...]]:
    """Return a step that is ready to compile, and its arguments."""
    layer = make_layer(case)

    def obvious(weights: list[Any], x: Any) -> Any:
        def resize(y: Any, sides: list[int]) -> Any:
            return jax.image.resize(y, (len(y), *sides, y.shape[3]), "bilinear", antialias=False)

        size, responses = [-(-side // case.stride) for side in case.shape[1:3]], []
        for scale in case.scales:
            y = resize(x, [round(side * scale) for side in case.shape[1:3]])
            responses.append(resize(keras.ops.conv(y, weights[0], case.stride, "same"), size))
        return jax.nn.relu(functools.reduce(jax.numpy.maximum, responses) + weights[1])

    def ours(weights: list[Any], x: Any) -> Any:
        return layer.stateless_call(weights, [], x, training=training)[0]

    forward = ours if contender == "ours" else obvious
    gradient = jax.grad(lambda *arguments: (forward(*arguments) ** 2).sum(), 0 if case.first else (0, 1))
    arguments = ([weight.value for weight in layer.weights], jax.numpy.asarray(images(case)))
    return jax.jit(gradient if training else forward).lower(*arguments), arguments


def layers() -> None:
    import torch

    cases = [case._replace(shape=(LARGER * case.shape[0], *case.shape[1:])) for case in CASES]
    keys = [(case, name, training) for case in cases for name in ("ours", "xla") for training in (True, False)]
    with ThreadPoolExecutor(12) as pool:
        steps = {key: (pool.submit(step.compile), arguments) for key in keys for step, arguments in [lowered(*key)]}
    for title, training in (("Forward and backward, ms", True), ("Inference, ms", False)):
        rows = []
        for case in cases:
            pairs = [steps[case, name, training] for name in ("ours", "xla")]
            times = [milliseconds(functools.partial(step.result(), *arguments)) for step, arguments in pairs]
            rows.append([*times, milliseconds(in_torch(case, training, "cuda"), lambda _: torch.cuda.synchronize())])
        table(title, ["ours", "xla", "torch"], cases, np.array(rows), digits=2)
    print("\n| XLA's scratch memory in training, MB | ours | xla |")
    for case in cases:
        sizes = [steps[case, name, True][0].result().memory_analysis().temp_size_in_bytes for name in ("ours", "xla")]
        print(f"| {case} | {sizes[0] >> 20} | {sizes[1] >> 20} |")


def losses() -> None:
    """Time epochs of 20 steps of ResNet-18 at batch 256, the methods in turn."""

    def network() -> keras.Model:
        return kh.backbones.load("resnet18")

    plain = "sparse_categorical_crossentropy"
    methods = {
        "plain Keras": (keras.Sequential([network(), keras.layers.Dense(10, "softmax")]), plain),
        "noisy softmax": (kh.Classifier(network(), 10), kh.losses.NoisySoftmax()),
        "radius-margin": (kh.Classifier(network(), 10), kh.losses.RadiusMargin()),
        "companions": (kh.Classifier(network(), 10, companions="auto"), plain),
    }
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0, 255, (20 * 256, 32, 32, 3)).astype("float32"), rng.integers(10, size=20 * 256)
    times: dict[str, list[float]] = {name: [] for name in methods}
    for model, loss in methods.values():
        model.compile("adam", loss, metrics=["accuracy"])
    for _ in range(6):
        for name, (model, _) in methods.items():
            start = time.perf_counter()
            model.fit(x, y, 256, verbose=0)
            times[name].append((time.perf_counter() - start) / 20)
    best = {name: float(np.median(values[1:])) for name, values in times.items()}
    for name, seconds in best.items():
        print(f"| {name} | {1000 * seconds:.1f} ms a step | {seconds / best['plain Keras'] - 1:+.1%} |", flush=True)


if __name__ == "__main__":
    print(jax.devices()[0].device_kind)
    layers()
    losses()
