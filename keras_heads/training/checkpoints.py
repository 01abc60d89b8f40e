"""Keeping the best epoch, and the last one on disk so that a run can resume."""

import json
import logging
import math
import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_heads import progress
from keras_heads.durable import flush, write_json
from keras_heads.training import distribution
from keras_heads.types import Array

log = logging.getLogger("keras_heads")


class Epochs(keras.callbacks.Callback):
    """Records each epoch, stops at a loss that is not finite, and ends on the best validation accuracy.

    Args:
        model: Compiled, with its optimiser built. A checkpoint in `folder` is loaded into it.
        folder: Where to keep checkpoints, if anywhere.
        to_beat: The validation accuracy of the model as it is now. An epoch must exceed it to be kept.

    Attributes:
        history: The logs of each finished epoch.
        best_epoch: From 1; or 0 while no epoch has beaten the starting weights.
    """

    def __init__(self, model: keras.Model, folder: Path | None, to_beat: float | None) -> None:
        super().__init__()
        self.folder, self.to_beat = folder, to_beat
        self.history: list[dict[str, float]] = []
        frozen = {id(w) for layer in model.layers if not layer.trainable for w in layer.weights if not w.trainable}
        self.moving = [weight for weight in model.weights if id(weight) not in frozen]
        self.best_epoch, self.best_values = 0, self._values()
        if folder is not None and (folder / "epochs.json").exists():
            state = json.loads((folder / "epochs.json").read_text("utf-8"))
            self.history, self.best_epoch = state["history"], state["best_epoch"]
            if self.best_epoch:
                model.load_weights(_weights(folder, self.best_epoch))
                self.best_values = self._values()
            model.load_weights(_weights(folder, len(self.history)))
            log.info("Resuming after epoch %d.", len(self.history))

    def on_train_begin(self, logs: Any = None) -> None:
        steps = self.params["steps"]
        self.bar = progress.bar("Training", self.params["epochs"] * steps, initial=len(self.history) * steps)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self.bar.update()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        loss = logs["loss"] + logs.get("val_loss", 0)
        if not math.isfinite(loss):
            self.bar.close()
            raise ValueError(f"The loss became {loss} in epoch {epoch + 1}; lower the learning rate.")
        self.history.append({key: float(value) for key, value in logs.items()})
        if self._is_best(self.history[-1]):
            self.best_epoch, self.best_values = epoch + 1, self._values()
        summary = ", ".join(f"{key} {logs[key]:.4f}" for key in ("loss", "val_accuracy") if key in logs)
        self.bar.set_postfix_str(summary, refresh=False)
        if self.bar.disable and self.folder is not None:
            log.info("Epoch %d/%d: %s", epoch + 1, self.params["epochs"], summary)
        if self.folder is not None:
            self._save(self.folder)

    def on_train_end(self, logs: Any = None) -> None:
        self.bar.close()

    def restore_best(self) -> None:
        """Give the model the weights of `best_epoch`."""
        for weight, value in zip(self.moving, self.best_values, strict=True):
            weight.assign(value)

    def _values(self) -> list[Array]:
        return [np.array(ops.convert_to_numpy(weight)) for weight in self.moving]

    def _is_best(self, logs: dict[str, float]) -> bool:
        if "val_accuracy" not in logs:
            return True
        if not self.best_epoch:
            return self.to_beat is None or logs["val_accuracy"] > self.to_beat + 1e-6
        # Of equals the later epoch wins: it has had the lower learning rate.
        return logs["val_accuracy"] >= self.history[self.best_epoch - 1]["val_accuracy"]

    def _save(self, folder: Path) -> None:
        last = len(self.history)
        if not distribution.is_chief():  # reading distributed variables needs every worker
            with tempfile.TemporaryDirectory() as scratch:
                self.model.save_weights(_weights(Path(scratch), last))
            return
        self.model.save_weights(_weights(folder, last))
        flush(_weights(folder, last))
        write_json(folder / "epochs.json", {"history": self.history, "best_epoch": self.best_epoch})
        for path in set(folder.glob("epoch-*.weights.h5")) - {_weights(folder, n) for n in (last, self.best_epoch)}:
            path.unlink()


def _weights(folder: Path, epoch: int) -> Path:
    return folder / f"epoch-{epoch}.weights.h5"
