"""The networks that start from random weights: the papers', and the default for small images.

Each function returns the layers up to the head's input, for pixels in 0..255.
"""

from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import layers

from keras_heads.layers import (
    ContrastNormalization,
    LocalResponseNormalization,
    MaxoutMLP,
    MultiScaleConv2D,
    Subsampling,
    TableConv2D,
    scaled_tanh,
)
from keras_heads.layers.lenet import fan_in_uniform
from keras_heads.types import Tensor

MOMENTUM = 0.9  # at Keras's 0.99, batch normalisation's statistics lag far behind in a short run
HE = {"kernel_initializer": "he_normal"}


def _chain(x: Tensor, *stack: keras.Layer) -> Tensor:
    for layer in stack:
        x = layer(x)
    return x


def _unit(name: str, filters: int, size: int = 3, strides: int = 1, relu: bool = True) -> list[keras.Layer]:
    return [
        layers.Conv2D(filters, size, strides, "same", use_bias=False, name=name),
        layers.BatchNormalization(momentum=MOMENTUM, name=f"{name}_bn"),
        *([layers.ReLU(name=f"{name}_relu")] if relu else []),
    ]


def _pool(name: str, size: int = 2) -> keras.Layer:
    return layers.MaxPooling2D(size, 2, "same", name=name)


def _scaled(x: Tensor) -> Tensor:
    return layers.Rescaling(1 / 255, name="rescaling")(x)


def _flat(x: Tensor) -> Tensor:
    """Flatten, after averaging a map that is large enough to make the next dense layer huge."""
    if None in x.shape[1:]:
        return layers.GlobalAveragePooling2D(name="flat")(x)
    cell = [-(-side // 8) for side in x.shape[1:3]]
    if max(cell) > 1:
        x = layers.AveragePooling2D(cell, padding="same", name="coarse")(x)
    return layers.Flatten(name="flat")(x)


def convnet(x: Tensor) -> Tensor:
    """A small, fast network for small images."""
    side = min(x.shape[1] or 32, x.shape[2] or 32)
    x = _chain(_scaled(x), *_unit("conv1", 32, 5 if side > 16 else 3, strides=2 if side > 16 else 1))
    x = _chain(x, *_unit("conv2", 32), _pool("pool2"), *_unit("conv3", 64), _pool("pool3"))
    dense = [
        layers.Dense(128, use_bias=False, name="dense"),
        layers.BatchNormalization(momentum=MOMENTUM, name="dense_bn"),
    ]
    return _chain(_flat(x), *dense, layers.ReLU(name="dense_relu"))


def lenet5(x: Tensor) -> Tensor:
    """LeNet-5 up to F6. Smaller images are padded to 32×32 with background, and larger ones resized."""
    height, width = x.shape[1:3]
    if height is None or width is None or max(height, width) > 32 or min(height, width) < 20:
        x, height, width = layers.Resizing(28, 28, antialias=True, name="resizing")(x), 28, 28
    margins = [((32 - side) // 2, (33 - side) // 2) for side in (height, width)]
    stages = [
        layers.Conv2D(6, 5, kernel_initializer=fan_in_uniform(25 * x.shape[-1]), name="c1"),
        Subsampling(name="s2"),
        TableConv2D(name="c3"),
        Subsampling(name="s4"),
        layers.Conv2D(120, 5, kernel_initializer=fan_in_uniform(400), name="c5"),
    ]
    x = _chain(x, layers.ZeroPadding2D(margins, name="padding"), layers.Rescaling(1.275 / 255, -0.1, name="rescaling"))
    for stage in stages:
        x = layers.Activation(scaled_tanh, name=f"{stage.name}_tanh")(stage(x))
    f6 = layers.Dense(84, kernel_initializer=fan_in_uniform(120), name="f6")
    return _chain(x, layers.Flatten(name="flat"), f6, layers.Activation(scaled_tanh, name="f6_tanh"))


def nin(x: Tensor) -> Tensor:
    """Network in Network. The head, after the global average, stands in for its last 1×1 convolution."""
    x = ContrastNormalization(name="contrast")(x)
    for block, (size, widths) in enumerate([(5, (192, 160, 96)), (5, (192, 192, 192)), (3, (192, 192))], 1):
        for i, width in enumerate(widths):
            name = f"mlpconv{block}_{i + 1}"
            x = layers.Conv2D(width, 1 if i else size, padding="same", activation="relu", name=name, **HE)(x)
        if block < 3:
            x = _chain(x, _pool(f"pool{block}", 3), layers.Dropout(0.5, name=f"dropout{block}"))
    return layers.GlobalAveragePooling2D(name="average")(x)


def _vgg(x: Tensor, depths: Sequence[int]) -> Tensor:
    x = _scaled(x)
    for block, (width, depth) in enumerate(zip((64, 128, 256, 512, 512), depths, strict=True), 1):
        for i in range(depth):
            x = _chain(x, *_unit(f"block{block}_conv{i + 1}", width))
        x = _pool(f"block{block}_pool")(x)
    return layers.GlobalAveragePooling2D(name="average")(x)


def vgg_bn(x: Tensor) -> Tensor:
    """VGG-16's thirteen convolutions with batch normalisation, and one dense layer."""
    dense = [layers.Dense(512, name="dense"), layers.BatchNormalization(momentum=MOMENTUM, name="dense_bn")]
    return _chain(_vgg(x, (2, 2, 3, 3, 3)), *dense, layers.ReLU(name="dense_relu"), layers.Dropout(0.5, name="dropout"))


def vgg13(x: Tensor) -> Tensor:
    """VGG-13's ten convolutions with batch normalisation."""
    return _vgg(x, (2, 2, 2, 2, 2))


def alexnet(x: Tensor) -> Tensor:
    """AlexNet's five convolutions, with the strides and dense widths that suit 32×32."""
    x = layers.Rescaling(1 / 127.5, -1, name="rescaling")(x)
    for i, (width, size) in enumerate([(96, 5), (256, 5), (384, 3), (384, 3), (256, 3)], 1):
        x = layers.Conv2D(width, size, padding="same", activation="relu", name=f"conv{i}", **HE)(x)
        if i < 3:
            x = LocalResponseNormalization(name=f"norm{i}")(x)
        if i in (1, 2, 5):
            x = _pool(f"pool{i}", 3)(x)
    x = _flat(x)
    for i, width in enumerate((1024, 512), 6):
        x = _chain(x, layers.Dropout(0.5, name=f"dropout{i}"), layers.Dense(width, "relu", name=f"dense{i}", **HE))
    return x


def resnet18(x: Tensor) -> Tensor:
    """ResNet-18 for 32×32: a 3×3 stem, and no pooling before the first stage."""
    x = _chain(_scaled(x), *_unit("stem", 64))
    for stage, width in enumerate((64, 128, 256, 512), 1):
        for block in (1, 2):
            name, strides = f"stage{stage}_block{block}", 2 if stage > 1 and block == 1 else 1
            y = _chain(x, *_unit(f"{name}_conv1", width, 3, strides), *_unit(f"{name}_conv2", width, relu=False))
            if strides > 1:
                x = _chain(x, *_unit(f"{name}_shortcut", width, 1, strides, relu=False))
            x = layers.ReLU(name=f"{name}_out")(layers.Add(name=f"{name}_add")([x, y]))
    return layers.GlobalAveragePooling2D(name="average")(x)


def mscnn_mnist(x: Tensor) -> Tensor:
    """The multi-scale maxout network for MNIST-scale."""
    scales = [2 ** (step / 3) for step in range(-3, 4)]
    x = _chain(
        _scaled(x),
        MultiScaleConv2D(36, 7, scales, padding="same", activation="relu", name="conv1"),
        _pool("pool1"),
        MaxoutMLP((512, 36), name="mlp1"),
        layers.Conv2D(64, 5, padding="same", activation="relu", name="conv2"),
        layers.MaxPooling2D(3, padding="same", name="pool2"),
        MaxoutMLP((128, 64), name="mlp2"),
    )
    return layers.Dense(150, "relu", name="dense")(_flat(x))


def mscnn_cifar(x: Tensor) -> Tensor:
    """The multi-scale maxout network for CIFAR-10."""
    x = ContrastNormalization(name="contrast")(x)
    for i, width in enumerate((32, 32, 64), 1):
        options: dict[str, Any] = {"padding": "same", "activation": "relu", "name": f"conv{i}"}
        x = _chain(
            x,
            MultiScaleConv2D(width, 5, (0.5, 1, 2), **options) if i == 1 else layers.Conv2D(width, 5, **options),
            MaxoutMLP((128, 64), name=f"mlp{i}"),
            _pool(f"pool{i}", 3),
            LocalResponseNormalization(name=f"norm{i}"),
        )
    return _chain(_flat(x), layers.Dense(256, "relu", name="dense"), layers.Dropout(0.5, name="dropout"))


NETWORKS: dict[str, tuple[Callable[[Tensor], Tensor], tuple[int, int, int]]] = {
    "convnet": (convnet, (28, 28, 1)),
    "lenet5": (lenet5, (32, 32, 1)),
    "mscnn_mnist": (mscnn_mnist, (28, 28, 1)),
    **{f.__name__: (f, (32, 32, 3)) for f in (nin, vgg_bn, alexnet, vgg13, resnet18, mscnn_cifar)},
}
"""Each network's name, with its function and its usual input shape."""
