"""Passes over a split in batches, the same on every backend."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
from keras import ops

from keras_heads.data.augmentation import Distortion
from keras_heads.types import Array, Tensor

if TYPE_CHECKING:
    from keras_heads.data.dataset import Split


class Passes(keras.utils.PyDataset):
    """Batches of (float32 rows, int32 labels). It takes the arguments of `Split.dataset`.

    Attributes:
        pack: Applied to each batch's rows, to give them the structure that the model takes.
    """

    def __init__(
        self,
        split: Split,
        batch_size: int,
        seed: int | None = None,
        distortion: Distortion | None = None,
        epochs: range | None = None,
        drop_remainder: bool = False,
        pack: Callable[[Tensor], Any] = lambda rows: rows,
    ) -> None:
        super().__init__()
        self.split, self.batch_size, self.seed, self.distortion, self.pack = split, batch_size, seed, distortion, pack
        self.epochs, self.drop_remainder = epochs, drop_remainder
        self.steps = len(split) // batch_size if drop_remainder else -(-len(split) // batch_size)
        self.drawn: tuple[int, Array, Array] | None = None
        self.prepare = _prepare
        if keras.backend.backend() == "jax":
            import jax

            self.prepare = jax.jit(_prepare, static_argnums=2)

    def __len__(self) -> int:
        return self.steps * (1 if self.epochs is None else len(self.epochs))

    def __getitem__(self, index: int) -> tuple[Any, Array]:
        number, step = divmod(index, self.steps)
        rows, transforms, labels = self._read(0 if self.epochs is None else self.epochs[number], step)
        return self.pack(self.prepare(rows, transforms, self.distortion)), labels

    def _read(self, number: int, step: int) -> tuple[Array, Array, Array]:
        """Return one batch of one pass: its rows as they are stored, their distortions and their labels."""
        drawn, count = self.drawn, len(self.split)
        if drawn is None or drawn[0] != number:
            rng = np.random.default_rng((self.seed or 0, number))
            order = np.arange(count) if self.seed is None else rng.permutation(count)
            transforms = np.empty((count, 0), "float32")
            if self.distortion is not None:
                transforms = self.distortion.draw((count, *self.split.store.shape[1:]), rng)
            drawn = self.drawn = number, order, transforms
        positions = drawn[1][step * self.batch_size : (step + 1) * self.batch_size]
        return self.split.images(positions), drawn[2][positions], self.split.labels[positions]

    def dataset(self) -> Any:
        """Return the batches as a `tf.data.Dataset`. Without `epochs`, each reading is another pass."""
        import tensorflow as tf

        store, size = self.split.store, self.batch_size if self.drop_remainder else None
        kinds = [tf.as_dtype(store.dtype), tf.float32, tf.as_dtype(self.split.labels.dtype)]

        def read(number: Tensor, step: Tensor) -> tuple[Any, Tensor]:
            rows, transforms, labels = tf.numpy_function(self._read, [number, step], kinds, stateful=False)
            rows, transforms = (
                tf.ensure_shape(rows, (size, *store.shape[1:])),
                tf.ensure_shape(transforms, (size, None)),
            )
            rows = tf.cast(rows, tf.float32)
            rows = rows if self.distortion is None else self.distortion.apply(rows, transforms)
            return self.pack(rows), tf.ensure_shape(labels, (size,))

        if self.epochs is None:
            numbers = tf.data.Dataset.random(self.seed or 0, rerandomize_each_iteration=True).take(1)
        else:
            numbers = tf.data.Dataset.range(self.epochs.start, self.epochs.stop)
        steps = numbers.flat_map(lambda number: tf.data.Dataset.range(self.steps).map(lambda step: (number, step)))
        return steps.apply(tf.data.experimental.assert_cardinality(len(self))).map(read).prefetch(2)

    def for_fit(self) -> Any:
        """Return the form that this backend's `fit` reads fastest."""
        return self.dataset() if keras.backend.backend() == "tensorflow" else self


def _prepare(rows: Tensor, transforms: Tensor, distortion: Distortion | None) -> Tensor:
    rows = ops.cast(rows, "float32")
    return rows if distortion is None else distortion.apply(rows, transforms)
