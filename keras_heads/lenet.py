"""LeNet-5 as published, and its optimiser: stochastic diagonal Levenberg–Marquardt."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_heads import backbones, batches
from keras_heads.layers import RBFOutput
from keras_heads.types import Tensor

PAPER_RATES = (5e-4,) * 2 + (2e-4,) * 3 + (1e-4,) * 3 + (5e-5,) * 4 + (1e-5,)


def classifier(input_shape: Sequence[int] = (28, 28, 1)) -> keras.Model:
    """Return LeNet-5 with its RBF output, to be compiled with `losses.RBFLoss`."""
    backbone = backbones.load("lenet5", input_shape)
    return keras.Model(backbone.input, RBFOutput(name="rbf")(backbone.output), name="lenet5")


@keras.saving.register_keras_serializable("keras_heads")
class LevenbergMarquardt(keras.optimizers.Optimizer):
    """Gives each weight the step size `η / (μ + h)`, where h is its Gauss–Newton curvature.

    Pass `optimizer.passes(images)` to `fit` as a callback: it measures h and sets η before each pass.

    Args:
        learning_rate: η, until that callback sets it.
        mu: μ, which bounds the step where the curvature is small.
    """

    def __init__(self, learning_rate: float = PAPER_RATES[0], mu: float = 0.02, **kwargs: Any) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.mu = mu

    def build(self, variables: list[keras.Variable]) -> None:
        if not self.built:
            super().build(variables)
            self.curvatures = [self.add_variable_from_reference(v, "curvature", "ones") for v in variables]

    def update_step(self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor) -> None:
        curvature = self.curvatures[self._get_variable_index(variable)]
        self.assign_sub(variable, ops.cast(learning_rate, variable.dtype) * gradient / (self.mu + curvature))

    def passes(self, x: Any, rates: Sequence[float] = PAPER_RATES, samples: int = 500) -> keras.callbacks.Callback:
        """Return the callback for `fit`.

        Args:
            x: The training images, as an array or a dataset.
            rates: η for each pass; the last holds from then on. The paper's are for batches of one
                image, so multiply them by the batch size, up to about 4e-3.
            samples: How many images the curvature is measured on.
        """
        return _Passes(x, rates, samples)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "mu": self.mu}


class _Passes(keras.callbacks.Callback):
    """Measures the diagonal of `2·JᵀJ`, where J is the Jacobian of the RBF output's input.

    For random signs v, the square of `Jᵀv` has that diagonal of `JᵀJ` as its mean.
    """

    def __init__(self, x: Any, rates: Sequence[float], samples: int) -> None:
        super().__init__()
        self.x, self.rates, self.samples = x, rates, samples

    def on_train_begin(self, logs: Any = None) -> None:
        import tensorflow as tf

        model, last = self.model, self.model.layers[-1]
        network = keras.Model(model.inputs[0], last.input) if isinstance(last, RBFOutput) else model
        if not model.optimizer.built:
            model.optimizer.build(model.trainable_variables)

        @tf.function
        def squares(image: Tensor, seed: Tensor) -> list[Tensor]:
            with tf.GradientTape() as tape:
                outputs = network(image[None])
            signs = tf.sign(tf.random.stateless_uniform(tf.shape(outputs), seed, -1, 1))
            return [2 * g**2 for g in tape.gradient(outputs, model.trainable_weights, signs)]

        self.squares = squares

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        optimizer = self.model.optimizer
        optimizer.learning_rate = self.rates[min(epoch, len(self.rates) - 1)]
        images = np.concatenate([x for x, _, _ in batches.batches(self.x, limit=self.samples)]).astype("float32")
        totals: list[Any] = [0.0] * len(optimizer.curvatures)
        for i, image in enumerate(images):
            totals = [t + s.numpy() for t, s in zip(totals, self.squares(image, np.array([epoch, i])), strict=True)]
        for curvature, total in zip(optimizer.curvatures, totals, strict=True):
            curvature.assign(total / len(images))
