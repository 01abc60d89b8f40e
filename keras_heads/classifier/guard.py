"""Notices, from inside a compiled step, a label that is no class."""

from typing import Any

import keras
from keras import ops

from keras_heads.losses.targets import out_of_range
from keras_heads.types import Tensor


class UnknownLabels(keras.Metric):
    """Counts labels that are no class. It appears in no log, and only `check` resets it."""

    def __init__(self, classes: int) -> None:
        super().__init__(name="unknown_labels", dtype="float32")
        self.classes = classes
        self.count = self.add_variable((), "zeros", name="count")

    def update_state(self, unknown: Tensor) -> None:
        self.count.assign_add(ops.sum(ops.cast(unknown, "float32")))

    def result(self) -> dict[str, Tensor]:
        return {}

    def reset_state(self) -> None:
        pass

    def check(self) -> None:
        """Raise if any label so far was no class."""
        if float(ops.convert_to_numpy(self.count)) > 0:
            super().reset_state()
            raise ValueError(out_of_range(self.classes))


class Monitor(keras.callbacks.Callback):
    """Tells the companions how far training is, and stops at an unknown label."""

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.next_check = 1
        if self.model.supervision is not None:
            self.model.supervision.progress.assign(epoch / max(self.params["epochs"], 1))

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        # Each check waits for the device, so they thin out as the epoch goes on.
        if batch >= self.next_check:
            self.next_check = 4 * batch
            self.model.unknown_labels.check()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.model.unknown_labels.check()


def monitored(callbacks: Any) -> Any:
    """Return `fit`'s callbacks with a `Monitor` first, so that nothing is saved after a bad label."""
    if not isinstance(callbacks, keras.callbacks.CallbackList):
        return [Monitor(), *keras.tree.flatten(callbacks or [])]
    if not any(isinstance(callback, Monitor) for callback in callbacks.callbacks):
        monitor = Monitor()
        monitor.set_model(callbacks.model)
        monitor.set_params(getattr(callbacks, "params", None) or {"epochs": 1})
        callbacks.callbacks.insert(0, monitor)
    return callbacks
