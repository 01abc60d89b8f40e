"""Names for the kinds of value that the package passes around."""

from typing import Any

import numpy as np

type Tensor = Any
"""A tensor of the active Keras backend, a symbolic Keras tensor, or a NumPy array."""

type Array = np.ndarray[Any, Any]
type Shape = tuple[int | None, ...]
