"""What a loss needs to know of the other replicas under `tf.distribute`.

JAX and PyTorch show a step the whole batch, so there each function is trivial.
"""

from typing import Any

import keras

from keras_heads.types import Tensor


def _context() -> Any:
    if keras.backend.backend() != "tensorflow":
        return None
    import tensorflow as tf

    context = tf.distribute.get_replica_context()
    return context if context is not None and context.num_replicas_in_sync > 1 else None


def count() -> int:
    """Return how many replicas share the step."""
    context = _context()
    return 1 if context is None else context.num_replicas_in_sync


def gather(values: Tensor) -> Tensor:
    """Return the rows of every replica, joined. Gradients flow back to each."""
    context = _context()
    return values if context is None else context.all_gather(values, axis=0)


def normal(size: Tensor, seed: keras.random.SeedGenerator) -> Tensor:
    """Draw `size` standard normal values that differ between replicas, which share one seed."""
    context = _context()
    if context is None:
        return keras.random.normal((size,), seed=seed, dtype="float32")
    draws = keras.random.normal((context.num_replicas_in_sync, size), seed=seed, dtype="float32")
    return draws[context.replica_id_in_sync_group]
