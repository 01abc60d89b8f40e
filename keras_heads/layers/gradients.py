"""Hand-written gradients, on every backend."""

from collections.abc import Callable
from typing import Any

from keras import ops

from keras_heads.types import Tensor


def with_gradient(function: Callable[..., tuple[Tensor, Callable[[Tensor], Any]]]) -> Callable[..., Tensor]:
    """`ops.custom_gradient`, without the backends' different ways to pass the upstream gradient."""

    def wrapped(*tensors: Tensor) -> tuple[Tensor, Callable[..., Any]]:
        result, gradient = function(*tensors)
        return result, lambda *args, upstream=None: gradient(args[0] if upstream is None else upstream)

    return ops.custom_gradient(wrapped)
