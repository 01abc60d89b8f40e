"""One call from any source to split, decoded images."""

import hashlib
import itertools
import os
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from keras_heads import progress
from keras_heads.data import arrays, images
from keras_heads.data.dataset import Data, Split
from keras_heads.data.folders import read_folder
from keras_heads.data.source import Source
from keras_heads.data.splitting import with_validation
from keras_heads.data.store import Rows, allocate
from keras_heads.data.tables import read_table
from keras_heads.data.tfds import read_tfds
from keras_heads.types import Array

MAX_CLASSES = 20_000
MAX_SIDE = 4096
SAMPLED = 64  # images whose sizes choose the default size

type Size = tuple[int, int]


def load(
    source: str | os.PathLike[str] | Mapping[str, Any] | tuple[Any, Any],
    image_size: int | Sequence[int] | None = None,
    batch_size: int = 32,
    validation_split: float = 0.2,
    seed: int = 0,
    largest_size: int = 224,
) -> Data:
    """Read labelled images.

    Args:
        source: A folder of class folders, or of splits that hold them; a CSV of paths and labels;
            a `.npz` file; a folder of IDX files; `"tfds:NAME"`; `"digits"`, which is embedded;
            or arrays, as `(x, y)` or a dict with the names of a `.npz` file.
        image_size: A side, or `(height, width)`. By default the images' own size.
        batch_size: Of the three datasets.
        validation_split: Where the source has no validation split, the share of the training
            images to set aside, in each class alike, up to about 5,000 in all.
        seed: Chooses those images.
        largest_size: Without `image_size`, larger images become squares of this side.

    Example:
        >>> load("digits")
        10 classes of 8×8×1 images: 1,150 train, 287 validation, 360 test
    """
    size = None if image_size is None else tuple(np.broadcast_to(image_size, 2).tolist())
    if size is not None and not all(isinstance(side, int) and 1 <= side <= MAX_SIDE for side in size):
        raise ValueError(f"The image size must be from 1 to {MAX_SIDE} pixels. Received: image_size={image_size}")
    if not (0 <= validation_split < 1 and batch_size >= 1):
        raise ValueError(
            "`validation_split` must be in 0..1, and `batch_size` positive. "
            f"Received: validation_split={validation_split}, batch_size={batch_size}"
        )
    found = _read(source)
    _class_names(found, range(len(found.labels)))  # refuses a bad source before the slow part
    store, kept, digests = _decode(found, size, largest_size)
    class_names = _class_names(found, kept)
    numbers = {_key(name): k for k, name in enumerate(class_names)}
    labels = np.array([numbers[_key(found.labels[row])] for row in kept], "int32")
    given = np.array([found.splits[row] for row in kept], "U10")
    splits = with_validation(given, labels, digests, validation_split, seed)
    names = np.array([str(found.images[row]) if isinstance(found.images, list) else f"#{row}" for row in kept], object)
    whole = Split(store, np.array(kept), labels, names)
    trained_on = set(itertools.compress(digests, splits == "train"))
    for name in ("validation", "test"):
        if copies := sum(digest in trained_on for digest in itertools.compress(digests, splits == name)):
            found.notes.append(f"{copies} of the {name} images are also training images, which flatters that score.")
    parts = {name: whole.take(splits == name) for name in ("train", "validation", "test") if name in splits}
    return Data(parts, [str(name) for name in class_names], found.skipped, found.notes, batch_size)


def _read(source: Any) -> Source:
    if isinstance(source, tuple) and len(source) == 2:
        source = {"x": source[0], "y": source[1]}
    if isinstance(source, Mapping):
        return arrays.read_arrays(source)
    if isinstance(source, str) and source.startswith("tfds:"):
        return read_tfds(source.removeprefix("tfds:"))
    if source == "digits":
        return arrays.read_digits()
    path = Path(source).expanduser()
    if not path.exists():
        raise FileNotFoundError(
            f"There is no file or folder {source}; pass a folder of class folders, or try `digits`."
        )
    if path.is_dir() or arrays.IDX_NAME.search(path.name):
        idx = arrays.idx_files(path if path.is_dir() else path.parent)
        return arrays.read_idx(idx) if idx else read_folder(path)
    if path.suffix.lower() == ".npz":
        return arrays.read_npz(path)
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return read_table(path)
    raise ValueError(f"{path} is not a source: pass a folder (unzip an archive first), a .csv file or a .npz file.")


def _key(label: Any) -> str:
    """macOS and Windows spell an accent with different code points."""
    return unicodedata.normalize("NFC", str(label))


def _class_names(source: Source, rows: Iterable[int]) -> list[Any]:
    pairs = dict.fromkeys((source.labels[row], source.splits[row]) for row in rows)
    trained = {_key(label): label for label, split in pairs if split in ("train", "extra")}
    if not trained and source.skipped:
        first = source.skipped[0]
        raise ValueError(f"No training image could be read; for example {first['path']}: {first['reason']}.")
    if len(trained) < 2:
        only = f"only the class {next(iter(trained))!r}" if trained else "no images"
        raise ValueError(f"The training data has {only}; a classifier needs images of at least two classes.")
    if len(trained) > MAX_CLASSES:
        raise ValueError(f"There are {len(trained):,} classes and the limit is {MAX_CLASSES:,}; check the labels.")
    for label, split in pairs:
        if _key(label) not in trained:
            raise ValueError(
                f"The class {str(label)!r} is in the {split} split only; give it training images or remove it."
            )
    return source.class_names or sorted(trained.values())


def _default_size(sizes: Sequence[Size], largest: int) -> Size:
    if len(set(sizes)) == 1 and max(sizes[0]) <= largest:
        return sizes[0]
    side = min(largest, int(np.median([max(size) for size in sizes]))) if sizes else largest
    return side, side


def _decode(source: Source, size: Any, largest: int) -> tuple[Rows, list[int], list[bytes]]:
    """Return the images, the rows that could be read, and a hash of each of those."""
    found, count = source.images, len(source.labels)
    stream: Iterable[Array | str]
    if isinstance(found, list):
        shape = (*(size or _default_size(images.sizes(found[:: max(1, count // SAMPLED)]), largest)), 3)
        stream = images.read_images(found, shape)
    else:
        rest = iter(found)
        first = list(itertools.islice(rest, SAMPLED))
        grey = all(image.shape[-1] == 1 for image in first)
        shape = (*(size or _default_size([image.shape[:2] for image in first], largest)), 1 if grey else 3)
        if isinstance(found, np.ndarray) and found.shape[1:] == shape:
            return found, list(range(count)), [_digest(image) for image in found]
        stream = (
            image
            if image.shape == shape and image.dtype == "uint8"
            else images.fit(Image.fromarray(image.squeeze()), shape)
            for image in itertools.chain(first, rest)
        )
    store, kept, digests = allocate((count, *shape)), [], []
    for row, image in enumerate(progress.bar("Reading images", count, stream)):
        if isinstance(image, str):
            source.skipped.append({"path": str(found[row]), "reason": image})  # type: ignore[index]
        else:
            store[row] = image
            kept.append(row)
            digests.append(_digest(image))
    return store, kept, digests


def _digest(image: Array) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(image).data).digest()
