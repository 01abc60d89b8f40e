"""What `load` returns."""

import base64
import dataclasses
import hashlib
import html
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from keras_heads.data.augmentation import Distortion
from keras_heads.data.passes import Passes
from keras_heads.data.store import Rows, allocate
from keras_heads.types import Array


@dataclass(frozen=True, eq=False, repr=False)
class Split:
    """Some rows of a store of images, with their labels.

    Attributes:
        labels: Class numbers.
        names: Each image's file, or its position in the source.
    """

    store: Rows
    rows: Array
    labels: Array
    names: Array

    def __len__(self) -> int:
        return len(self.rows)

    def images(self, positions: Any = slice(None)) -> Array:
        """Return the images at `positions`, by default all."""
        return self.store[self.rows[positions]]

    def chunks(self, size: int = 256) -> Iterator[Array]:
        """Yield all images in order, `size` at a time."""
        return (self.images(slice(start, start + size)) for start in range(0, len(self), size))

    def take(self, positions: Any) -> Split:
        """Return the split of only these positions."""
        return Split(self.store, self.rows[positions], self.labels[positions], self.names[positions])

    def with_rows(self, store: Rows) -> Split:
        """Return the split with another row, such as its features, in the place of each image."""
        return Split(store, np.arange(len(self)), self.labels, self.names)

    def map(self, function: Callable[[Array], Array], size: int = 256, dtype: str = "uint8") -> Split:
        """Return the split with `function` applied to its images, `size` at a time, and stored as `dtype`."""
        store, row = None, 0
        for chunk in map(function, self.chunks(size)):
            store = allocate((len(self), *chunk.shape[1:]), dtype) if store is None else store
            store[row : row + len(chunk)] = chunk
            row += len(chunk)
        return self if store is None else self.with_rows(store)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the images, in order."""
        digest = hashlib.sha256(repr(self.store.shape[1:]).encode())
        for chunk in self.chunks():
            digest.update(np.ascontiguousarray(chunk).data)
        return digest.hexdigest()

    def dataset(
        self,
        batch_size: int = 32,
        seed: int | None = None,
        distortion: Distortion | None = None,
        epochs: range | None = None,
        drop_remainder: bool = False,
    ) -> Any:
        """Return a `tf.data.Dataset` of (float32 pixels, int32 labels).

        Args:
            batch_size, drop_remainder: As in `Dataset.batch`.
            seed: If given, each pass has another order and other distortions.
            distortion: Random changes to the images.
            epochs: If given, these passes in a row. Each depends on `seed` and its number alone,
                so a resumed run sees the batches that an unbroken one would.
        """
        dataset = Passes(self, batch_size, seed, distortion, epochs, drop_remainder).dataset()
        if distortion is None and epochs is None:
            dataset.split = self  # lets the feature cache know these images again
        return dataset


@dataclass(frozen=True, eq=False, repr=False)
class Data:
    """Labelled images in up to three splits.

    Attributes:
        train, validation, test: Batched `tf.data.Dataset`s of (pixels in 0..255, class number),
            or `None` where there is no such split. `train` is shuffled anew for each epoch.
        class_names: In the order of the class numbers.
        splits: The same images as `Split`s, by name.
        skipped: The `path` and `reason` of each file that could not be used.
        notes: What else you should know about the source.
    """

    splits: dict[str, Split]
    class_names: list[str]
    skipped: list[dict[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    batch_size: int = 32

    @cached_property
    def train(self) -> Any:
        return self.splits["train"].dataset(self.batch_size, seed=0)

    @cached_property
    def validation(self) -> Any:
        return self.splits["validation"].dataset(self.batch_size) if "validation" in self.splits else None

    @cached_property
    def test(self) -> Any:
        return self.splits["test"].dataset(self.batch_size) if "test" in self.splits else None

    @property
    def image_shape(self) -> tuple[int, ...]:
        """`(height, width, channels)`."""
        return tuple(self.splits["train"].store.shape[1:])

    @property
    def counts(self) -> dict[str, int]:
        """The number of images in each split."""
        return {name: len(split) for name, split in self.splits.items()}

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all images, labels and class names."""
        parts = [(name, s.fingerprint, s.labels.tolist()) for name, s in self.splits.items()]
        return hashlib.sha256(ascii((parts, self.class_names)).encode()).hexdigest()

    def subset(self, count: int, seed: int = 0, split: str = "train") -> Data:
        """Return the data with only `count` images in one split, each class in proportion."""
        labels = self.splits[split].labels
        if not 0 < count <= len(labels):
            raise ValueError(f"The {split} split has {len(labels)} images. Received: count={count}")
        order = np.random.default_rng(seed).permutation(len(labels))
        rank = np.empty(len(labels))
        for label in np.unique(labels):
            members = order[labels[order] == label]
            rank[members] = np.arange(len(members)) / len(members)
        chosen = np.sort(np.argsort(rank, kind="stable")[:count])
        return dataclasses.replace(self, splits={**self.splits, split: self.splits[split].take(chosen)})

    def map(self, function: Callable[[Array], Array]) -> Data:
        """Return the data with `function` applied to uint8 batches of every split."""
        return dataclasses.replace(self, splits={name: s.map(function) for name, s in self.splits.items()})

    def __repr__(self) -> str:
        counts = ", ".join(f"{count:,} {name}" for name, count in self.counts.items())
        return f"{len(self.class_names)} classes of {'×'.join(map(str, self.image_shape))} images: {counts}"

    def _repr_html_(self) -> str:
        train = self.splits["train"]
        rows = []
        for label, name in enumerate(self.class_names[:20]):
            counts = "".join(f"<td>{(s.labels == label).sum()}</td>" for s in self.splits.values())
            examples = train.images(np.flatnonzero(train.labels == label)[:8])
            pictures = " ".join(f'<img height="48" alt="" src="{data_uri(image)}">' for image in examples)
            rows.append(f"<tr><td>{html.escape(name)}</td>{counts}<td>{pictures}</td></tr>")
        header = "".join(f"<th>{name}</th>" for name in ("class", *self.splits, ""))
        return f"<p>{self}</p><table><tr>{header}</tr>{''.join(rows)}</table>"


def data_uri(pixels: Array, side: int = 112) -> str:
    """Return a thumbnail of a uint8 image, for an `<img>` in a self-contained page."""
    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    image.thumbnail((side, side))
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
