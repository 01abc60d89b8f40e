"""Decoded images, in memory while they are few and in a temporary file beyond that."""

import math
import tempfile
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_heads.types import Array

MEMORY_BUDGET = 512 * 2**20


class FileRows:
    """Rows of equal shape in a file, indexed like an array.

    A memory map would count every row that was ever read as the process's memory.
    """

    def __init__(self, file: Any, shape: Sequence[int], dtype: str) -> None:
        self.file, self.shape, self.dtype = file, tuple(shape), np.dtype(dtype)
        self.row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self.lock = threading.Lock()
        weakref.finalize(self, file.close)

    def __len__(self) -> int:
        return self.shape[0]

    def __setitem__(self, rows: int | slice, values: Array) -> None:
        with self.lock:
            self.file.seek((rows.start if isinstance(rows, slice) else rows) * self.row_bytes)
            self.file.write(np.ascontiguousarray(values, self.dtype).data)

    def __getitem__(self, rows: Array) -> Array:
        values = np.empty((len(rows), *self.shape[1:]), self.dtype)
        with self.lock:
            for target, row in zip(values, rows, strict=True):
                self.file.seek(int(row) * self.row_bytes)
                if self.file.readinto(target.reshape(-1).view("uint8").data) != self.row_bytes:
                    raise OSError("A temporary file is incomplete; free some disk space and run again.")
        return values


Rows = Array | FileRows


def allocate(shape: Sequence[int], dtype: str = "uint8") -> Rows:
    """Return room for rows of `shape[1:]`."""
    if math.prod(shape) * np.dtype(dtype).itemsize <= MEMORY_BUDGET:
        return np.empty(shape, dtype)
    return FileRows(tempfile.TemporaryFile(prefix="keras-heads-"), shape, dtype)
