import os
import subprocess
import sys

import keras
import numpy as np
import pytest
from keras import layers
from PIL import Image

needs_tensorflow = pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="needs TensorFlow")
array = keras.ops.convert_to_numpy


def small_network(shape=(8, 8, 1), extra=()):
    return keras.Sequential(
        [
            keras.Input(shape),
            layers.Rescaling(1 / 255, name="scale"),
            layers.Conv2D(8, 3, padding="same", activation="relu", name="conv1"),
            layers.MaxPooling2D(name="pool"),
            layers.Conv2D(16, 3, padding="same", activation="relu", name="conv2"),
            layers.Flatten(name="flat"),
            *extra,
        ]
    )


def gradient(function, *values):
    """The gradients of a scalar function, on any backend."""
    tensors = [keras.ops.convert_to_tensor(v, "float32") for v in values]
    if keras.backend.backend() == "jax":
        import jax

        return [np.asarray(g) for g in jax.grad(function, tuple(range(len(values))))(*tensors)]
    if keras.backend.backend() == "torch":
        import torch

        tensors = [t.clone().requires_grad_() for t in tensors]
        return [array(g) for g in torch.autograd.grad(function(*tensors), tensors)]
    import tensorflow as tf

    with tf.GradientTape() as tape:
        tape.watch(tensors)
        result = function(*tensors)
    return [array(tf.convert_to_tensor(g)) for g in tape.gradient(result, tensors)]


def slope(function, values, index, direction, step):
    """The central difference of `function` along `direction` in one of its arguments."""
    ends = [[v + sign * step * direction if i == index else v for i, v in enumerate(values)] for sign in (1, -1)]
    return (float(function(*ends[0])) - float(function(*ends[1]))) / (2 * step)


def picture(label, seed, size=(24, 24)):
    """A noisy picture in which channel `label % 3` is bright."""
    pixels = np.random.default_rng([label, seed]).integers(0, 90, (*size, 3))
    pixels[..., label % 3] += 150
    return Image.fromarray(pixels.astype("uint8"))


def photo_folder(root, names=("cat", "dog", "fox"), count=10, first=0):
    for label, name in enumerate(names):
        (root / name).mkdir(parents=True, exist_ok=True)
        for i in range(first, first + count):
            picture(label, i).save(root / name / f"{i}.png")
    return root


def start(*arguments, env=None, **options):
    """Start `keras-heads` as a process."""
    return subprocess.Popen(
        [sys.executable, "-m", "keras_heads", *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, **(env or {})},
        **options,
    )
