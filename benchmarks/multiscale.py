"""`MultiScaleConv2D` beside resize, convolve, resize in TensorFlow, under XLA and in PyTorch.

python benchmarks/multiscale.py [--torch PYTHON_WITH_PYTORCH] [--memory] [--cases 0 1 ... | --random 20]
"""

import argparse
import contextlib
import functools
import json
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from timing import best_time, process

FIVE = (0.5, 2**-0.5, 1, 2**0.5, 2)


class Case(NamedTuple):
    shape: tuple[int, int, int, int]
    filters: int
    size: int
    scales: tuple[float, ...]
    stride: int = 1
    groups: int = 1

    @property
    def first(self) -> bool:
        return self.shape[3] <= 3

    def __str__(self) -> str:
        extras = "".join(f", {name} {n}" for name, n in (("stride", self.stride), ("groups", self.groups)) if n > 1)
        shape = "×".join(map(str, self.shape))
        return f"{shape} → {self.filters}, {self.size}×{self.size}, {len(self.scales)} scales{extras}"


CASES = [
    Case((128, 28, 28, 1), 36, 7, tuple(2 ** (k / 3) for k in range(-3, 4))),
    Case((128, 32, 32, 3), 32, 5, (0.5, 1, 2)),
    Case((8, 224, 224, 3), 32, 3, FIVE),
    Case((8, 224, 224, 3), 64, 7, FIVE, stride=2),
    Case((64, 16, 16, 64), 64, 3, FIVE),
    Case((16, 56, 56, 32), 32, 3, (0.5, 1, 2)),
    Case((16, 14, 14, 256), 256, 3, FIVE),
    Case((20, 91, 67, 3), 40, 3, (0.7, 1, 1.3, 1.9)),
    Case((32, 27, 27, 48), 96, 3, (0.75, 1, 1.5), stride=2),
    Case((32, 19, 23, 64), 64, 5, (0.8, 1, 1.25), groups=2),
]


def drawn(count: int, seed: int) -> list[Case]:
    """Return random shapes, first and hidden layers in turn, with batches of about the same work."""
    rng, cases = np.random.default_rng(seed), []

    def pick(*values: Any) -> Any:
        return values[rng.integers(len(values))]

    while len(cases) < count:
        first = len(cases) % 2 == 0
        channels = pick(1, 3, 3) if first else pick(32, 48, 64, 96, 128, 256)
        filters = pick(16, 24, 32, 64) if first else channels * pick(1, 1, 2)
        side = rng.integers(28, 200) if first else int(2 ** rng.uniform(3, 6))
        height, width = int(side), int(side * rng.uniform(1, 1.3))
        size, stride, groups = pick(3, 3, 5, 7 if first else 3), pick(1, 1, 2), 1 if first else pick(1, 1, 1, 2, 4)
        scales = pick(FIVE, (0.5, 1, 2), (0.6, 1), (1, 1.7), (0.75, 1, 1.33), (0.55, 0.8, 1, 1.2, 1.6))
        work = height * width / stride**2 * filters * (size**2 * channels / groups + 150) * sum(s * s for s in scales)
        if (batch := min(int(2e9 / work), 128)) >= 4:
            cases.append(Case((batch, height, width, channels), filters, size, scales, stride, groups))
    return cases


def images(case: Case) -> np.ndarray:
    return np.random.default_rng(0).random(case.shape, "float32")


def make_layer(case: Case) -> Any:
    import keras_heads as kh

    layer = kh.layers.MultiScaleConv2D(
        case.filters, case.size, case.scales, strides=case.stride, groups=case.groups, padding="same", activation="relu"
    )
    layer.build(case.shape)
    return layer


def in_tensorflow(case: Case, contender: str, training: bool) -> Callable[[], Any]:
    import tensorflow as tf

    layer = make_layer(case)

    def obvious(x: Any) -> Any:
        size, responses = [-(-side // case.stride) for side in case.shape[1:3]], []
        for scale in case.scales:
            y = x if scale == 1 else tf.image.resize(x, [round(side * scale) for side in case.shape[1:3]])
            parts = zip(tf.split(y, case.groups, 3), tf.split(layer.kernel, case.groups, 3), strict=True)
            y = tf.concat([tf.nn.conv2d(*part, case.stride, "SAME") for part in parts], 3)
            responses.append(y if scale == 1 else tf.image.resize(y, size))
        return tf.nn.relu(functools.reduce(tf.maximum, responses) + layer.bias)

    forward = functools.partial(layer, training=training) if contender == "ours" else obvious

    def step(x: Any) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.nn.l2_loss(forward(x))
        return tape.gradient(loss, layer.trainable_weights + ([] if case.first else [x]))

    signature = [tf.TensorSpec((None, *case.shape[1:]))]
    function = tf.function(step if training else lambda x: forward(x), signature, jit_compile=contender == "xla")
    x = tf.constant(images(case))
    if training:
        return lambda: function(x)
    module = tf.Module()
    module.weights, module.serve = [weight.value for weight in layer.weights], function
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(module, folder)
        loaded = tf.saved_model.load(folder)
    return lambda: loaded.serve(x)


def in_torch(case: Case, training: bool, device: str = "cpu") -> Callable[[], Any]:
    import torch
    from torch.nn.functional import interpolate

    convolve = torch.nn.Conv2d(case.shape[3], case.filters, case.size, case.stride, case.size // 2, groups=case.groups)
    convolve.to(device)
    x = torch.from_numpy(images(case)).to(device).permute(0, 3, 1, 2)  # channels-last is faster
    x.requires_grad_(not case.first)
    size = [-(-side // case.stride) for side in case.shape[1:3]]

    def step() -> None:
        with torch.set_grad_enabled(training):
            responses = [
                convolve(x)
                if s == 1
                else interpolate(convolve(interpolate(x, scale_factor=s, mode="bilinear")), size, mode="bilinear")
                for s in case.scales
            ]
            y = functools.reduce(torch.maximum, responses).relu()
            if training:
                y.square().sum().backward()

    return step


def make_step(contender: str, case: Case, training: bool) -> Callable[[], Any]:
    return in_torch(case, training) if contender == "torch" else in_tensorflow(case, contender, training)


def megabytes(contender: str, case: Case) -> float:
    """Return the rise of the process's peak from a batch of one to four times the case's."""
    make_step(contender, case._replace(shape=(1, *case.shape[1:])), True)()
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    make_step(contender, case._replace(shape=(4 * case.shape[0], *case.shape[1:])), True)()
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def serve(contender: str, cases: list[Case]) -> None:
    """Answer each line "case training" of the standard input with that step's milliseconds."""
    step = functools.lru_cache(maxsize=1)(lambda i, training: make_step(contender, cases[i], bool(training)))
    for line in sys.stdin:
        print(1000 * best_time(step(*map(int, line.split())), 0, calls=1), flush=True)


def race(pythons: dict[str, str], count: int, rounds: int = 3) -> np.ndarray:
    """Return the best times by (training, inference), case and contender. They take turns, as a host's load drifts."""
    times = np.zeros((2, count, rounds, len(pythons)))
    with contextlib.ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        commands = [[python, __file__, *sys.argv[1:], "--only", name] for name, python in pythons.items()]
        children = [stack.enter_context(subprocess.Popen(command, **pipes)) for command in commands]
        for inference, i, turn, k in np.ndindex(times.shape):
            print(i, 1 - inference, file=children[k].stdin, flush=True)
            times[inference, i, turn, k] = float(children[k].stdout.readline())
    return times.min(axis=2)


def table(title: str, contenders: list[str], cases: list[Case], rows: np.ndarray, digits: int = 0) -> None:
    """Print each case's times, ours first, and its speed-up over the fastest rival."""
    gains = rows[:, 1:].min(axis=1) / rows[:, 0]
    print(f"\n| {title} | {' | '.join(contenders)} | speed-up |")
    for case, times, gain in zip(cases, rows, gains, strict=True):
        print(f"| {case} | {' | '.join(f'{t:.{digits}f}' for t in times)} | {gain:.1f}× |")
    for kind, first in (("first", True), ("hidden", False)):
        if some := [gain for case, gain in zip(cases, gains, strict=True) if case.first == first]:
            slower = sum(gain < 1 for gain in some)
            print(
                f"{kind} layers: median {np.median(some):.1f}×, {min(some):.1f}× to {max(some):.1f}×, {slower} slower"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch", help="a Python that has PyTorch")
    parser.add_argument("--memory", action="store_true", help="peak memory, at four times the batch")
    parser.add_argument("--cases", type=int, nargs="+", default=list(range(len(CASES))))
    parser.add_argument("--random", type=int, help="this many random shapes in place of the cases")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", help="measure one contender in this process")
    args = parser.parse_args()
    cases = drawn(args.random, args.seed) if args.random else [CASES[i] for i in args.cases]
    rivals = {"tensorflow": sys.executable, "xla": sys.executable} | ({"torch": args.torch} if args.torch else {})
    pythons = {"ours": sys.executable} | rivals
    if args.only and args.memory:
        print(json.dumps({"mb": megabytes(args.only, cases[0])}))
    elif args.only:
        serve(args.only, cases)
    elif args.memory:
        for i in args.cases:
            command = (__file__, "--memory", "--cases", i, "--only")
            mb = {name: process(*command, name, python=python)["mb"] for name, python in pythons.items()}
            sizes = ", ".join(f"{name} {value:.0f} MB" for name, value in mb.items())
            print(f"{CASES[i]}: {sizes}; {mb['ours'] / min(mb[name] for name in rivals):.2f} of the least")
    else:
        for title, rows in zip(("Forward and backward", "Inference"), race(pythons, len(cases)), strict=True):
            table(f"{title}, ms", list(pythons), cases, rows)


if __name__ == "__main__":
    main()
