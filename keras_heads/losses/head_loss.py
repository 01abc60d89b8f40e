"""The common ground of losses that read more than the model's output."""

from typing import Any

import keras

from keras_heads.types import Tensor


class HeadLoss(keras.losses.Loss):
    """A loss over the features and the head. Subclass it and write `call`.

    `Classifier` passes `(n, classes)` targets as `y_true`, and as `y_pred` a dict of float32 tensors:

    | Key | Shape | Content |
    | --- | --- | --- |
    | `features` | `(n, d)` | the head's input x |
    | `kernel` | `(d, units)` | W |
    | `bias` | `(units,)` | b |
    | `scores` | `(n, units)` | `Wᵀx + b` |
    | `logits` | `(n, units)` | what `predict` takes the softmax of |
    | `centers` | `(classes, d)` | the class centres |
    | `weights` | `(n,)` | sample weights, which the reduction applies |
    | `noise` | `(n,)` | standard normal draws; present in training only |

    A loss holds hyperparameters only, since Keras neither updates nor saves its state.
    """

    def __init__(self, **kwargs: Any) -> None:
        # Squared distances overflow float16.
        super().__init__(**{**kwargs, "dtype": "float32"})

    def __call__(self, y_true: Tensor, y_pred: Any, sample_weight: Tensor = None) -> Tensor:
        if not isinstance(y_pred, dict):
            raise ValueError(
                f"{type(self).__name__} needs the features under the last layer, which a plain model "
                "does not give. Compile `keras_heads.Classifier.from_model(model)` instead."
            )
        return super().__call__(y_true, y_pred, sample_weight)
