"""The head on frozen features: standardised, solved exactly, and regularised as validation says."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_heads.callbacks.solver import HeadProblem, squared_diameter
from keras_heads.classifier import Classifier
from keras_heads.classifier.calibration import fit_temperature
from keras_heads.data import Split
from keras_heads.losses import RadiusMargin, SquaredHinge
from keras_heads.losses.radius_margin import PAPER_BATCH
from keras_heads.losses.targets import checked_targets
from keras_heads.training.recipe import Recipe
from keras_heads.types import Array

MOST_VALUES = 2**27  # of features or of scores; more is solved on a sample
STEP = 4  # between neighbouring penalties
TOLERANCE = 3e-3


@dataclass(frozen=True)
class Solution:
    """A head for standardised features, and the penalty on `‖W‖²/2` that gave it."""

    kernel: Array
    bias: Array
    penalty: float


def convex_loss(recipe: Recipe) -> tuple[str, bool]:
    """Return the solver's loss that is nearest to the recipe's, and whether it is that loss.

    On frozen features the centres cannot move the network, and the diameter is a constant.
    """
    loss = recipe.make_loss()
    if isinstance(loss, RadiusMargin | SquaredHinge):
        return "hinge", getattr(loss, "form", "one_vs_rest") == "one_vs_rest"
    return "softmax", recipe.loss in ("softmax", "center") and not recipe.loss_options.get("label_smoothing")


class HeadSolver:
    """Solves heads for one set of frozen features, and remembers the solutions.

    Args:
        train, validation: Splits whose rows are features.
        classes: How many there are.
        weights: A weight for each training row, if any.
    """

    def __init__(self, train: Split, validation: Split | None, classes: int, weights: Array | None = None) -> None:
        self.width = train.store.shape[1]
        limit = MOST_VALUES // max(self.width, 8 * classes)
        self.sampled = len(train) > limit
        rows = np.sort(np.random.default_rng(0).permutation(len(train))[:limit])
        features = train.images(rows)
        self.mean = features.mean(axis=0, dtype="float64").astype("float32")
        features -= self.mean
        variance = np.einsum("ij,ij->j", features, features).astype("float64") / len(features)
        # The floor keeps a feature that barely varied in training from dominating when it does.
        floor = 1e-3 * np.median(variance[variance > 0]) if variance.any() else 1.0
        self.scale = ((variance + floor) ** -0.5).astype("float32")
        features *= self.scale
        self.problem = HeadProblem(
            features, checked_targets(train.labels[rows], classes), None if weights is None else weights[rows]
        )
        self.validation = None
        if validation is not None:
            self.validation = (
                (validation.images() - self.mean) * self.scale,
                checked_targets(validation.labels, classes),
            )
        self.solutions: dict[str, list[Solution]] = {"softmax": [], "hinge": []}

    def solve(self, loss: str, penalty: float) -> Solution:
        """Return the head at one penalty, starting from the nearest that is known."""
        known = min(self.solutions[loss], key=lambda s: abs(np.log(s.penalty / penalty)), default=None)
        if known is None or known.penalty != penalty:
            start = None if known is None else (known.kernel, known.bias)
            known = Solution(*self.problem.solve(loss, penalty, start, TOLERANCE), penalty)
            self.solutions[loss].append(known)
        return known

    def usual_penalty(self, loss: str) -> float:
        """Return the penalty that is usually about right for standardised features."""
        return self.width / len(self.problem.targets) * (0.03 if loss == "softmax" else 0.5)

    def best(self, loss: str) -> Solution:
        """Return the head whose calibrated cross-entropy on the validation data is least."""
        if self.validation is None:
            return self.solve(loss, self.usual_penalty(loss))
        features, targets = self.validation

        def score(level: int) -> float:
            head = self.solve(loss, self.usual_penalty(loss) * STEP**level)
            return fit_temperature(features @ head.kernel + head.bias, targets)[1]

        direction = 1 if score(1) < score(0) else -1
        level = max(direction, 0)
        while abs(level) < 5 and score(level + direction) < 0.995 * score(level):
            level += direction
        return self.solve(loss, self.usual_penalty(loss) * STEP**level)

    def apply(self, model: Classifier, recipe: Recipe) -> Recipe:
        """Give `model` the standardisation and the head, and return the recipe with the λ that this implies."""
        strength = recipe.regularization
        loss, _ = convex_loss(recipe)
        options: dict[str, Any] = dict(recipe.loss_options)
        bound = 1.0
        if recipe.loss == "radius-margin":
            bound = max(squared_diameter(self.problem.centred[:5000]), 1e-12) / PAPER_BATCH
        if recipe.loss == "radius-margin" and "lam" in options:
            head = self.solve(loss, bound / options["lam"])
        else:
            head = self.best(loss) if strength is None else self.solve(loss, strength * self.usual_penalty(loss))
        if recipe.loss == "radius-margin":
            options["lam"] = float(bound / head.penalty)
        kernel, bias = head.kernel, head.bias
        if model.head.units == 1:
            share = 1 if loss == "softmax" else 0.5
            kernel, bias = share * np.diff(kernel, axis=1), share * np.diff(bias)
        if model.network.standardize is None:
            raise ValueError("Solving the head needs a Classifier with `standardize=True`.")
        model.network.standardize.set_weights([self.mean, self.scale])
        model.head.cosine_scale.assign(0.0)
        model.head.kernel.assign(kernel)
        model.head.bias.assign(bias)
        return recipe.replace(loss_options=options)
