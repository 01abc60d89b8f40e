"""Several devices or machines, through `tf.distribute`."""

import json
import os
from typing import Any


def is_chief() -> bool:
    """Tell whether this process is the one that writes: alone, KerasTuner's chief, or the first in `TF_CONFIG`."""
    if "KERASTUNER_ORACLE_IP" in os.environ:
        return "chief" in os.environ.get("KERASTUNER_TUNER_ID", "")
    config = json.loads(os.environ.get("TF_CONFIG") or "{}")
    task = config.get("task", {})
    first = "chief" if "chief" in config.get("cluster", {}) else "worker"
    return not task or (task.get("type") == first and int(task.get("index", 0)) == 0)


def multi_worker_strategy() -> Any:
    """Return a `MultiWorkerMirroredStrategy`, from `TF_CONFIG`, under which Keras's `fit` works.

    Call it before any other TensorFlow operation.
    """
    import tensorflow as tf

    class KerasMultiWorkerStrategy(tf.distribute.MultiWorkerMirroredStrategy):
        def reduce(self, reduce_op: Any, value: Any, axis: int | None) -> Any:
            # Keras reduces a whole batch only to learn its shapes, and its logs along an axis that they lack.
            if tf.nest.is_nested(value):
                return tf.nest.map_structure(lambda v: self.experimental_local_results(v)[0], value)
            scalar = self.experimental_local_results(value)[0].shape.rank == 0
            return super().reduce(reduce_op, value, None if scalar else axis)

    return KerasMultiWorkerStrategy()


def agree(strategy: Any, number: int) -> bool:
    """Tell whether every worker passed the same number."""
    import tensorflow as tf

    numbers = strategy.gather(strategy.run(lambda: tf.constant([number])), axis=0)
    return bool((numbers.numpy() == number).all())
