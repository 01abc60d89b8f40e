"""What every kind of source is read into, before its images are decoded and split."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from keras_heads.types import Array

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass
class Source:
    """Images with a label and a split each.

    Attributes:
        images: Files; or one uint8 array; or an iterable of uint8 images of any sizes.
        labels: Each image's class, as the source calls it.
        splits: Each image's split: "train", "validation", "test", or SVHN's "extra".
        class_names: All classes in order, if the source has an order of its own.
    """

    images: list[Path] | Array | Iterable[Array]
    labels: list[Any]
    splits: list[str]
    class_names: list[Any] | None = None
    skipped: list[dict[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
