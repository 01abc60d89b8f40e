"""The head as a convex problem, solved by Newton's method.

minimise   (penalty / 2) · ‖W‖²  +  mean_i  weight_i · loss(target_i, Wᵀx_i + b)
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize, special
from sklearn.utils.extmath import randomized_svd

from keras_heads.types import Array

# From targets and scores: each sample's loss, its gradient, and the product with its Hessian.
type Terms = tuple[Array, Array, Callable[[Array], Array]]


def hinge_terms(targets: Array, scores: Array) -> Terms:
    """The one-vs-rest squared hinge."""
    signs = 2 * targets[:, -scores.shape[1] :] - 1
    slack = np.maximum(1 - signs * scores, 0)
    curvature = 2.0 * (slack > 0)
    return np.square(slack).sum(axis=1), -2 * signs * slack, lambda v: curvature * v


def softmax_terms(targets: Array, scores: Array) -> Terms:
    """The softmax cross-entropy."""
    log_p = special.log_softmax(scores, axis=1)
    p = np.exp(log_p)
    return -(targets * log_p).sum(axis=1), p - targets, lambda v: p * (v - (p * v).sum(axis=1, keepdims=True))


LOSSES = {"hinge": (hinge_terms, 0.4), "softmax": (softmax_terms, 0.02)}  # with a typical curvature


class HeadProblem:
    """Features and targets, ready to be solved at any penalty.

    Args:
        features: `(n, d)`.
        targets: `(n, classes)`, one-hot.
        weights: `(n,)` sample weights, if any.
        directions: The principal directions that the preconditioner evens out. Many pay over many solves.
    """

    def __init__(self, features: Array, targets: Array, weights: Array | None = None, directions: int = 192) -> None:
        if not np.isfinite(features).all():
            raise ValueError("The network's features are not finite. Lower the learning rate.")
        count = len(features)
        self.mean = features.mean(axis=0, dtype="float64")
        self.centred = np.asarray(features - self.mean.astype("float32"), "float32")
        self.targets = targets.astype("float64")
        self.weights = (np.ones(count) if weights is None else weights.reshape(-1).astype("float64")) / count
        sample = self.centred[:: max(1, count // 2048)]
        _, singular, rows = randomized_svd(sample, min(directions, *sample.shape), n_iter=1, random_state=0)
        self.variances, self.directions = singular.astype("float64") ** 2 / len(sample), rows.astype("float64")

    def solve(
        self, loss: str, penalty: float, start: tuple[Array, Array] | None = None, tolerance: float = 1e-4
    ) -> tuple[Array, Array]:
        """Return the best `(W, b)` for `loss`, "hinge" or "softmax", beginning at `start`."""
        terms, curvature = LOSSES[loss]
        width, weights = self.centred.shape[1], self.weights[:, None]
        kernel, bias = start or (np.zeros((width, self.targets.shape[1])), np.zeros(self.targets.shape[1]))
        origin = np.vstack([kernel, bias + self.mean @ kernel])
        if loss == "softmax":  # the classes share one unit of probability, so each has less when they are many
            curvature *= min(1, 10 / self.targets.shape[1])
        curvature *= self.weights.sum()
        gains = (curvature * self.variances + penalty) ** -0.5

        def precondition(v: Array) -> Array:
            """Multiply by a symmetric estimate of the Hessian's inverse square root."""
            v = v.reshape(origin.shape)
            along = (gains - gains[-1])[:, None] * (self.directions @ v[:-1])
            return np.vstack([gains[-1] * v[:-1] + self.directions.T @ along, v[-1] * curvature**-0.5])

        def scores(head: Array) -> Array:
            return self.centred @ head[:-1].astype("float32") + head[-1]

        def pull_back(per_sample: Array, head: Array) -> Array:
            weighted = weights * per_sample
            rows = (weighted.T.astype("float32") @ self.centred).T + penalty * head[:-1]
            return precondition(np.vstack([rows, weighted.sum(axis=0)])).ravel()

        last: dict[str, Any] = {}

        def value_and_gradient(step: Array) -> tuple[float, Array]:
            head = origin + precondition(step)
            losses, gradient, hessian = terms(self.targets, scores(head))
            last.update(step=step.copy(), hessian=hessian)
            return self.weights @ losses + penalty / 2 * np.square(head[:-1]).sum(), pull_back(gradient, head)

        def hessian_product(step: Array, direction: Array) -> Array:
            if not np.array_equal(step, last["step"]):
                value_and_gradient(step)
            change = precondition(direction)
            return pull_back(last["hessian"](scores(change)), change)

        result = optimize.minimize(
            value_and_gradient,
            np.zeros(origin.size),
            jac=True,
            hessp=hessian_product,
            method="trust-ncg",
            options={"gtol": tolerance, "maxiter": 200},
        )
        head = origin + precondition(result.x)
        return head[:-1].astype("float32"), (head[-1] - self.mean @ head[:-1]).astype("float32")


def squared_diameter(features: Array) -> float:
    """Return the largest squared distance between two rows, without holding all pairs."""
    centred = features - features.mean(axis=0)
    lengths = np.square(centred).sum(axis=1)
    order = np.argsort(-lengths)
    centred, lengths, best = centred[order], lengths[order], 0.0
    for start in range(0, len(centred), 256):
        if 4 * lengths[start] <= best:  # no pair among the remaining rows can be farther apart
            break
        rows = slice(start, start + 256)
        distances = lengths[rows, None] + lengths[start:] - 2 * centred[rows] @ centred[start:].T
        best = max(best, float(distances.max()))
    return best
