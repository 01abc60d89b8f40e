"""The maximum over scales, and its gradient."""

from collections.abc import Callable, Sequence
from typing import Any

from keras import ops

from keras_heads.layers.gradients import with_gradient
from keras_heads.types import Tensor


def maximum(responses: Sequence[Tensor], covered: Sequence[Tensor | None]) -> Tensor:
    """Return the largest response at each position. `covered` is `None` for the first, which covers all."""
    best = responses[0]
    for response, mask in zip(responses[1:], covered[1:], strict=True):
        best = ops.maximum(best, response if mask is None else ops.where(mask, response, best))
    return best


def contest(responses: Sequence[Tensor], covered: Sequence[Tensor | None]) -> tuple[Tensor, list[Tensor]]:
    """Return `maximum`, and for each later response where it beat all before it."""
    best, wins = responses[0], []
    for response, mask in zip(responses[1:], covered[1:], strict=True):
        if mask is not None:
            response = response + ops.cast(ops.where(mask, 0.0, float("-inf")), response.dtype)
        # In this order the maximum can reuse the response's memory.
        before, best = best, ops.maximum(response, best)
        wins.append(ops.greater(best, before))
    return best, wins


def route(gradient: Tensor, wins: Sequence[Tensor]) -> list[Tensor]:
    """Split the maximum's gradient among the responses, all of it to each position's winner."""
    shares = []
    for won in reversed(wins):
        # A cast mask would be computed in the forward pass already, and kept as floats.
        shares.append(ops.where(won, gradient, ops.zeros((), gradient.dtype)))
        gradient = gradient - shares[-1]
    return [gradient, *reversed(shares)]


def training_maximum(responses: Sequence[Tensor], covered: Sequence[Tensor | None]) -> Tensor:
    """`maximum` that keeps one byte a response for the backward pass, instead of two floats."""

    def function(*tensors: Tensor) -> tuple[Tensor, Callable[[Tensor], Any]]:
        best, wins = contest(tensors, covered)
        return best, lambda gradient: tuple(route(gradient, wins))

    return with_gradient(function)(*responses) if len(responses) > 1 else responses[0]
