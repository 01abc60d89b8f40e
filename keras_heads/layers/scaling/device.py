"""Whether the layer is being computed for a CPU or for an accelerator."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

import keras

_FOR_CPU = ContextVar("for_cpu", default=False)


def accelerated() -> bool:
    """Tell whether Keras computes on a GPU or a TPU.

    A CPU is fastest on many pieces that stay in its cache, and an accelerator on a few large ones.
    """
    backend = keras.backend.backend()
    if _FOR_CPU.get() or backend not in ("tensorflow", "jax", "torch"):
        return False
    if backend == "torch":
        return bool(keras.ops.zeros(()).device.type != "cpu")
    return not keras.distribution.list_devices()[0].startswith("cpu")


@contextlib.contextmanager
def for_cpu() -> Iterator[None]:
    """Make graphs for a CPU, whatever this machine has."""
    token = _FOR_CPU.set(True)
    try:
        yield
    finally:
        _FOR_CPU.reset(token)
