"""Running a model over arrays or datasets, outside `fit`."""

import itertools
import math
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_heads.types import Array

BATCH = 128
XLA_PAYS = 300  # images
LOOKAHEAD = 100  # a dataset of unknown length may be endless; samples come from this many times their size

type Batch = tuple[Any, Any, Any]


def _is_arrays(x: Any) -> bool:
    return all(hasattr(leaf, "shape") for leaf in keras.tree.flatten(x))


def batches(x: Any, y: Any = None, weights: Any = None, limit: int | None = None) -> Iterator[Batch]:
    """Yield `(inputs, labels, weights)` from arrays or from a batched dataset of any backend.

    With `limit`, yield about that many samples, spread over the data so that sorted data does no harm.
    """
    if isinstance(x, list) and x and np.isscalar(keras.tree.flatten(x)[0]):
        x = np.asarray(x)
    if not _is_arrays(x):
        yield from _dataset_batches(x, limit)
        return
    arrays = (
        keras.tree.map_structure(_numpy, x),
        *(None if values is None else _numpy(values) for values in (y, weights)),
    )
    sizes = {len(a) for a in keras.tree.flatten(arrays) if a is not None}
    if len(sizes) != 1:
        raise ValueError(f"Inputs, labels and weights must be equally many. Received: {sorted(sizes)}")
    rows = np.arange(sizes.pop())
    if limit is not None and len(rows) > limit:
        rows = np.sort(np.random.default_rng(0).permutation(rows)[:limit])
    for start in range(0, len(rows), BATCH):
        part = rows[start : start + BATCH]
        yield keras.tree.map_structure(lambda a, part=part: None if a is None else a[part], arrays)


def _numpy(values: Any) -> Array:
    return ops.convert_to_numpy(values) if ops.is_tensor(values) else np.asarray(values)


def _dataset_batches(dataset: Any, limit: int | None) -> Iterator[Batch]:
    def read() -> Iterator[Batch]:
        indexed = isinstance(dataset, keras.utils.PyDataset) and dataset.num_batches is not None
        for batch in (dataset[i] for i in range(dataset.num_batches)) if indexed else dataset:
            yield keras.utils.unpack_x_y_sample_weight(batch)

    if limit is None:
        yield from read()
        return
    stream = read()
    first = next(stream, None)
    if first is None:
        return
    wanted = math.ceil(limit / len(keras.tree.flatten(first[0])[0]))
    try:
        length = len(dataset)
    except TypeError:
        length = sum(1 for _ in itertools.islice(read(), wanted * LOOKAHEAD))
    chosen = set(np.linspace(0, length - 1, min(wanted, length)).round().astype(int).tolist())
    for i, batch in enumerate(itertools.islice(itertools.chain([first], stream), length)):
        if i in chosen:
            yield batch


def forward(model: keras.Model, jit_compile: bool = False) -> Callable[[Any], Array]:
    """Return a compiled function from one batch to the model's output at inference."""
    if keras.backend.backend() != "tensorflow":
        return lambda x: model.predict_on_batch(keras.tree.map_structure(_numpy, x))
    import tensorflow as tf

    # Under tf.distribute `predict_on_batch` would return the batch once for each replica.
    function = tf.function(lambda x: model(x, training=False), jit_compile=jit_compile)
    traced: dict[str, Any] = {}
    tracing = threading.Lock()

    def run(x: Any) -> Array:
        x = keras.tree.map_structure(tf.convert_to_tensor, x)
        spec = keras.tree.map_structure(lambda v: tf.TensorSpec((None, *v.shape[1:]), v.dtype), x)
        with tracing:
            if repr(spec) not in traced:
                traced[repr(spec)] = function.get_concrete_function(spec)
        return traced[repr(spec)](x).numpy()

    return run


def bulk_forward(model: keras.Model, images: int) -> tuple[Callable[[Array], Array], int]:
    """Return the fastest function for this many images, and the batch size to call it with.

    Two small batches run at once, so that one's serial steps overlap the other's parallel ones. On a CPU,
    XLA speeds a transformer up by a third and slows convolutions down. It compiles for each shape, so a
    short last batch is padded.
    """
    if keras.backend.backend() != "tensorflow":
        return forward(model), 32
    compiled = images >= XLA_PAYS and any(type(layer).__name__ == "PatchEmbedding" for layer in model.layers)
    function, size = forward(model, compiled), int(np.clip(4 * (os.cpu_count() or 1), 8, 32))

    def piece(x: Array) -> Array:
        padding = np.zeros((size - len(x) if compiled else 0, *x.shape[1:]), x.dtype)
        return function(np.concatenate([x, padding]))[: len(x)]

    def run(x: Array) -> Array:
        with ThreadPoolExecutor(2) as pool:
            return np.concatenate(list(pool.map(piece, np.split(x, range(size, len(x), size)))))

    return run, BATCH


def collect(function: Callable[[Any], Array], stream: Iterator[Batch]) -> tuple[Array, Any, Any]:
    """Return `function` of all inputs, with the labels and weights where the batches have them."""
    rows = [(function(x), y, weights) for x, y, weights in stream]
    if not rows:
        raise ValueError("The data is empty. Pass arrays, or a dataset that can be read more than once.")
    outputs, labels, weights = (
        None if column[0] is None else np.concatenate([_numpy(part) for part in column])
        for column in zip(*rows, strict=True)
    )
    return np.asarray(outputs), labels, weights
