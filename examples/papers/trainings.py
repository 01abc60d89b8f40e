"""Many trainings whose mistakes are kept in a folder, so that a study resumes and processes can share it."""

import hashlib
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
from filelock import FileLock, Timeout

import keras_heads as kh


class Job(NamedTuple):
    """One call of `train`. A model among its options is known by its name and its scales."""

    data: kh.data.Data
    options: dict[str, Any]

    @property
    def key(self) -> str:
        options = dict(self.options)
        if isinstance(model := options.get("backbone"), keras.Model):
            options["backbone"] = (model.name, [getattr(layer, "scales", None) for layer in model.layers])
        described = (sorted(options.items()), self.data.fingerprint, keras.config.dtype_policy().name)
        return hashlib.sha256(ascii(described).encode()).hexdigest()[:24]


def outcomes(jobs: Sequence[Job], folder: Path) -> list[dict[str, np.ndarray]]:
    """Return for each job its `seconds`, and by split whether it got each image wrong."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{job.key}.npz" for job in jobs]
    for patience in (0, -1):  # first what no other process is training, then wait for the rest
        for job, path in zip(jobs, paths, strict=True):
            try:
                with FileLock(path.with_suffix(".lock"), timeout=patience):
                    if not path.exists():
                        _train(job, path)
            except Timeout:
                continue
    return [dict(np.load(path)) for path in paths]


def _train(job: Job, path: Path) -> None:
    start = time.perf_counter()
    trained = kh.train(job.data, **job.options)
    wrong = {name: trained.mistakes(name) for name in job.data.splits if name != "train"}
    with path.with_suffix(".draft").open("wb") as file:
        np.savez_compressed(file, seconds=time.perf_counter() - start, **wrong)
    path.with_suffix(".draft").replace(path)
