"""Copying, freezing and converting the layers of an existing model."""

from collections.abc import Callable, Sequence
from typing import Any

import keras

from keras_heads.backbones.graph import input_of, nested_layers, set_trainable, trace
from keras_heads.backbones.taps import has_kernel
from keras_heads.layers import MultiScaleConv2D
from keras_heads.layers.multi_scale_conv2d import DEFAULT_SCALES

CONVOLUTIONS = (keras.layers.Conv2D, keras.layers.DepthwiseConv2D, keras.layers.SeparableConv2D)


def copy(model: keras.Model, weights: bool = True) -> keras.Model:
    """Return a flat copy that shares no weights with `model`.

    Args:
        model: A functional or sequential model.
        weights: Whether to copy the learned weights, or start them afresh.
    """
    return _rebuild(model, _clone, weights)


def multiscale(
    model: keras.Model,
    scales: Sequence[float] = DEFAULT_SCALES,
    layers: int | Sequence[str] | None = None,
    interpolation: str = "bilinear",
) -> keras.Model:
    """Return a copy of `model`, with the same weights, whose convolutions look at several scales.

    Args:
        model: A functional or sequential model. It stays as it is.
        scales, interpolation: As in `layers.MultiScaleConv2D`.
        layers: The names of the `Conv2D` layers to convert, or how many from the start. By
            default all with a kernel larger than 1×1.

    Example:
        >>> plain = keras.Sequential([keras.Input((28, 28, 1)), keras.layers.Conv2D(8, 3, name="conv")])
        >>> multiscale(plain, scales=(0.5, 1, 2)).get_layer("conv").scales
        (0.5, 1.0, 2.0)
    """
    convolutions = [
        step.operation for step in trace(model).steps if type(step.operation) in (keras.layers.Conv2D, MultiScaleConv2D)
    ]
    if layers is None or isinstance(layers, int):
        chosen = [layer.name for layer in convolutions if max(layer.kernel_size) > 1][:layers]
    else:
        chosen = [layers] if isinstance(layers, str) else list(layers)
    unknown = sorted(set(chosen) - {layer.name for layer in convolutions})
    if unknown:
        raise ValueError(f"The model has no Conv2D layer called {unknown[0]!r}; see `model.summary()`.")
    if not chosen:
        raise ValueError(f"The model {model.name!r} has no Conv2D layer larger than 1×1 to convert.")

    def convert(layer: keras.Layer) -> keras.Layer:
        if layer.name not in chosen:
            return _clone(layer)
        config = {**layer.get_config(), "scales": scales, "interpolation": interpolation}
        return MultiScaleConv2D.from_config(config)

    return _rebuild(model, convert, weights=True)


def depth(model: keras.Model) -> int:
    """Return how many units `freeze` counts: convolutions, or else layers or blocks with a kernel."""
    return len(_units([step.operation for step in trace(model).steps]))


def freeze(model: keras.Model, count: int | None = None) -> keras.Model:
    """Freeze the first `count` convolutions in place, let the rest train, and return the model.

    A layer that reads only frozen layers, such as a frozen convolution's batch normalisation, is
    frozen with them. In a network without convolutions, its dense layers or transformer blocks
    are counted. The change takes effect at the next `compile`.

    Args:
        model: A functional or sequential model.
        count: How many to freeze: 0 for none, `None` for the whole model.
    """
    steps = trace(model).steps if count else []
    units = _units([step.operation for step in steps])
    if count is not None and not 0 <= count <= len(units):
        raise ValueError(f"The model has {len(units)} layers to freeze. Received: count={count}")
    set_trainable(model, count is not None)
    if not count:
        return model
    frozen = {id(layer) for layer in units[:count]}
    moving: set[int] = set()
    for step in steps:
        layer = step.operation
        if id(layer) in frozen:
            layer.trainable = False
        elif any(id(x) in moving for x in step.inputs) or has_kernel(layer):
            moving.update(map(id, step.outputs))
        elif isinstance(layer, keras.Layer):
            layer.trainable = False
    return model


def _units(operations: list[Any]) -> list[keras.Layer]:
    distinct = list({id(operation): operation for operation in operations}.values())
    return [op for op in distinct if isinstance(op, CONVOLUTIONS)] or [op for op in distinct if has_kernel(op)]


def _clone(layer: keras.Layer) -> keras.Layer:
    if isinstance(layer, keras.layers.Lambda):  # it has no weights, and its config would need unsafe mode
        return layer
    inner = nested_layers(layer) if isinstance(layer, keras.Model) else ()
    with keras.saving.custom_object_scope({type(x).__name__: type(x) for x in inner}):
        return type(layer).from_config(layer.get_config())


def _rebuild(model: keras.Model, make: Callable[[keras.Layer], keras.Layer], weights: bool) -> keras.Model:
    copies: dict[int, tuple[keras.Layer, keras.Layer]] = {}

    def replace(operation: Any) -> Any:
        if not isinstance(operation, keras.Layer):
            return type(operation).from_config(operation.get_config())
        if id(operation) not in copies:
            copies[id(operation)] = (operation, make(operation))
        return copies[id(operation)][1]

    inputs = keras.tree.map_structure(
        lambda x: keras.Input(batch_shape=x.shape, dtype=x.dtype, name=x.name), input_of(model)
    )
    graph = trace(model, inputs, replace)
    for old, new in copies.values():
        if not old.trainable:
            set_trainable(new, False)  # from its config, a layer does not freeze the layers inside it
        fixed = isinstance(old, keras.layers.Normalization)  # preprocessing, not something learned
        if weights or fixed:
            for source, target in zip(old.weights, new.weights, strict=True):
                target.assign(keras.ops.convert_to_numpy(source))  # JAX would share the buffer
                target.trainable = source.trainable
        if fixed:
            new.finalize_state()
    return keras.Model(graph.input, graph.output, name=model.name)
