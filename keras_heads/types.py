"""Names for the kinds of value that the package passes around."""

from typing import Any, TypeAlias

import numpy as np

Tensor: TypeAlias = Any
"""A tensor of the active Keras backend, a symbolic Keras tensor, or a NumPy array."""

Array: TypeAlias = np.ndarray[Any, Any]
Shape: TypeAlias = tuple[int | None, ...]
