"""The feature cache: what is frozen runs once for each image, also across runs and processes."""

import contextlib
import hashlib
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_heads import batches, progress
from keras_heads.data import Split, store
from keras_heads.data.store import FileRows, Rows
from keras_heads.types import Array

DISK_BUDGET = 8 * 2**30
UNSTABLE = ("name", "trainable", "seed", "shared_object_id")


def folder() -> Path:
    """Return `KERAS_HEADS_CACHE`, or else `keras-heads` in the user's cache folder."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("KERAS_HEADS_CACHE") or caches / "keras-heads")


def model_key(model: keras.Model) -> str:
    """Return a hash of a model's weights and of its layers' settings, preprocessing included."""

    def stable(config: Any) -> Any:
        if isinstance(config, dict):
            return {key: stable(value) for key, value in config.items() if key not in UNSTABLE}
        return [stable(value) for value in config] if isinstance(config, list | tuple) else config

    digest = hashlib.sha256(repr(model.output_shape).encode())
    for layer in model.layers:
        with contextlib.suppress(NotImplementedError):
            settings = [type(layer).__name__, layer.compute_dtype, stable(layer.get_config())]
            digest.update(json.dumps(settings, default=lambda value: type(value).__name__).encode())
    for weight in model.weights:
        digest.update(ops.convert_to_numpy(weight).tobytes())
    return digest.hexdigest()


class FeatureCache:
    """Gives a frozen model's output for a split: one float32 row an image.

    An entry is a file named by the hash of the images, the weights and the layers' settings, and by
    its own checksum. It appears whole or not at all, so runs can share the folder.

    Args:
        model: With one vector an image as its output.
        images: About how many are to come, which decides how it is compiled.
    """

    def __init__(self, model: keras.Model, images: int = 0) -> None:
        self.model, self.key = model, model_key(model)
        self.known: dict[Split, Split] = {}
        self.function, self.batch_size = batches.bulk_forward(model, images)

    def __call__(self, split: Split) -> Split:
        if split not in self.known:
            self.known[split] = self._fetch(split)
        return self.known[split]

    def _fetch(self, split: Split) -> Split:
        stem = hashlib.sha256(f"{self.key}{split.fingerprint}".encode()).hexdigest()[:32]
        shape = (len(split), self.model.output_shape[-1])
        rows = self._read(stem, shape, split)
        if rows is None:
            rows = self._compute(split)
            with contextlib.suppress(OSError):  # a full or read-only disk costs only the next run's time
                self._write(stem, split.with_rows(rows))
        return split.with_rows(rows)

    def _compute(self, split: Split) -> Rows:
        with progress.bar("Features", len(split)) as bar:

            def features(images: Array) -> Array:
                bar.update(len(images))
                return self.function(images.astype("float32"))

            return split.map(features, self.batch_size, "float32").store

    def _read(self, stem: str, shape: tuple[int, int], split: Split) -> Rows | None:
        for path in folder().glob(f"{stem}-*.features"):
            with contextlib.suppress(OSError):
                rows = FileRows(path.open("rb"), shape, "float32")
                if path.stem == f"{stem}-{hashlib.file_digest(rows.file, 'sha256').hexdigest()[:32]}":
                    # No key can see a change in a custom layer's code, but the first image shows it.
                    fresh, kept = self.function(split.images([0]).astype("float32")), rows[np.arange(1)]
                    if np.abs(fresh - kept).max() <= 1e-3 * np.abs(kept).max():
                        path.touch()
                        return rows[np.arange(len(rows))] if path.stat().st_size <= store.MEMORY_BUDGET else rows
                path.unlink()
        return None

    def _write(self, stem: str, features: Split) -> None:
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        size = 4 * int(np.prod(features.store.shape))
        if size > min(DISK_BUDGET, shutil.disk_usage(folder()).free // 2):
            return
        entries = sorted(folder().glob("*.features"), key=lambda path: -path.stat().st_mtime)
        for path, total in zip(entries, np.cumsum([path.stat().st_size for path in entries]), strict=True):
            if total + size > DISK_BUDGET:
                path.unlink()
        handle, name = tempfile.mkstemp(".features", "unfinished-", folder())
        try:
            digest = hashlib.sha256()
            with os.fdopen(handle, "wb") as file:
                for chunk in features.chunks():
                    digest.update(chunk.data)
                    file.write(chunk.data)
            Path(name).replace(folder() / f"{stem}-{digest.hexdigest()[:32]}.features")
        finally:
            Path(name).unlink(missing_ok=True)
