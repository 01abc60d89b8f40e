"""Images that are already numbers: arrays, `.npz` files, IDX files and the embedded digits."""

import gzip
import math
import re
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from keras_heads.data.source import SPLIT_NAMES, Source
from keras_heads.types import Array

ROLES = {
    **dict.fromkeys(("x", "images", "image", "imgs", "data"), "images"),
    **dict.fromkeys(("y", "labels", "label", "targets", "target"), "labels"),
}
IDX_NAME = re.compile(r"(train|t10k|test)[-_](images|labels)[-.]idx[13][-.]ubyte(\.gz)?$", re.IGNORECASE)


def to_pixels(images: Array) -> Array:
    """Return `(n, height, width, 1 or 3)` in uint8, whatever range the images came in."""
    if images.ndim == 4 and images.shape[-1] not in (1, 3, 4) and images.shape[1] in (1, 3):
        images = images.transpose(0, 2, 3, 1)
    images = images[..., None] if images.ndim == 3 else images
    if images.ndim != 4 or images.shape[-1] not in (1, 3, 4) or not images.size or images.dtype.kind not in "buif":
        raise ValueError(
            "Images must be numbers shaped (n, height, width), with or without a last axis of 1, 3 or 4 channels. "
            f"Received: shape={images.shape}, dtype={images.dtype}"
        )
    low, high = float(images.min()), float(images.max())
    # Resampling leaves floats a little outside their range.
    top = 1 if high <= 1.5 else 65535 if images.dtype == "uint16" and high > 255 else 255
    if not -0.05 * top <= low <= high <= (1.5 if top == 1 else 1.05 * top):
        raise ValueError(
            f"Pixels must be in 0..255 or 0..1, not {low:g}..{high:g}; pass them before any normalisation."
        )
    if images.dtype != "uint8" or top != 255:
        images = np.concatenate(
            [
                np.clip(np.rint(part * np.float32(255 / top)), 0, 255).astype("uint8")
                for part in np.array_split(images, 16)
            ]
        )
    if images.shape[-1] == 4:
        images = 255 - np.rint((255 - images[..., :3]) * (images[..., 3:] / np.float32(255))).astype("uint8")
    return images


def _labels(labels: Array) -> list[Any]:
    if labels.ndim == 2 and labels.shape[1] > 1 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if labels.ndim == 0 or labels.size != len(labels):
        raise ValueError(f"Each image needs one label, or a one-hot row. Received: labels shaped {labels.shape}")
    labels = labels.reshape(-1)
    if labels.dtype.kind == "f":
        if not (np.isfinite(labels) & (labels == np.round(labels))).all():
            raise ValueError("Labels must be whole numbers or names, but some are fractions or missing; correct them.")
        labels = labels.astype("int64")
    return [label.decode() if isinstance(label, bytes) else label for label in labels.tolist()]


def read_arrays(arrays: Mapping[str, Any]) -> Source:
    """Read arrays with names such as `x` and `y`, or `x_train`, `y_train`, `x_test` and `y_test`."""
    parts: dict[str, dict[str, Array]] = {}
    for key in arrays:
        words = re.split(r"[\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key).lower())
        roles, rest = [ROLES[w] for w in words if w in ROLES], [w for w in words if w not in ROLES]
        if len(roles) == 1 and len(rest) <= 1 and all(word in SPLIT_NAMES for word in rest):
            part = parts.setdefault(SPLIT_NAMES[rest[0]] if rest else "train", {})
            if roles[0] in part:
                raise ValueError(f"Two arrays hold the same split's {roles[0]}, one of them {key!r}; remove one.")
            part[roles[0]] = np.asarray(arrays[key])
    if "train" not in parts or any(len(part) != 2 for part in parts.values()):
        raise ValueError(
            "Name the arrays x and y, or x_train and y_train with x_val, y_val, x_test and y_test in pairs. "
            f"Received: {', '.join(arrays) or 'none'}"
        )
    images, source = [], Source([], [], [])
    for split, part in parts.items():
        labels = _labels(part["labels"])
        images.append(to_pixels(part["images"]))
        if len(labels) != len(images[-1]) or images[-1].shape[1:] != images[0].shape[1:]:
            raise ValueError(
                f"The {split} split has {len(labels)} labels and images shaped {part['images'].shape}; "
                "give each image one label, and all splits one image size."
            )
        source.labels += labels
        source.splits += [split] * len(labels)
    source.images = np.concatenate(images)
    if "class_names" in arrays and all(isinstance(label, int) for label in source.labels):
        names = source.class_names = _labels(np.asarray(arrays["class_names"]))
        if not 0 <= min(source.labels) <= max(source.labels) < len(names):
            raise ValueError(
                f"A label is out of range: with {len(names)} class_names, number them 0 to {len(names) - 1}."
            )
        source.labels = [names[label] for label in source.labels]
    return source


def read_npz(path: Path) -> Source:
    """Read a `.npz` file, never unpickling."""
    try:
        if not zipfile.is_zipfile(path):
            raise zipfile.BadZipFile
        with np.load(path, allow_pickle=False) as file:
            arrays = dict(file)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"{path} is damaged or is no .npz file; save it again with `numpy.savez`.") from error
    except ValueError as error:
        raise ValueError(
            f"{path} holds pickled objects, which are never read; save labels with `.astype(str)`."
        ) from error
    return read_arrays(arrays)


def idx_files(folder: Path) -> dict[str, Path]:
    """Return MNIST-style files in `folder`, under names that `read_arrays` knows."""
    matches = ((IDX_NAME.search(path.name), path) for path in sorted(folder.iterdir()) if not path.name.startswith("."))
    return {
        f"{m[1].lower().replace('t10k', 'test')}_{m[2].lower()}": path for m, path in matches if m and path.is_file()
    }


def read_idx(files: dict[str, Path]) -> Source:
    """Read the files that `idx_files` found."""
    return read_arrays({name: _idx(path) for name, path in files.items()})


def _idx(path: Path) -> Array:
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
        shape = np.frombuffer(content, ">u4", content[3], offset=4).tolist()
        if content[:3] != b"\0\0\x08" or len(content) != 4 + 4 * len(shape) + math.prod(shape):
            raise ValueError("wrong header")
    except (ValueError, IndexError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is not a whole IDX file of bytes; download it again.") from error
    return np.frombuffer(content, "uint8", offset=4 + 4 * len(shape)).reshape(shape)


def read_digits() -> Source:
    """Read scikit-learn's 1,797 digits of 8×8 pixels, with a fixed fifth as the test split."""
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    digits = load_digits()
    parts = train_test_split(digits.images / 16, digits.target, test_size=0.2, stratify=digits.target, random_state=0)
    return read_arrays(dict(zip(("x_train", "x_test", "y_train", "y_test"), parts, strict=True)))
