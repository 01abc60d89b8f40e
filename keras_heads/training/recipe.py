"""How to train, as plain data. The command line, `compare` and the tuner all build from it."""

import dataclasses
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np

from keras_heads import backbones, losses
from keras_heads import data as sources
from keras_heads.backbones.networks import NETWORKS
from keras_heads.data import Data
from keras_heads.data.augmentation import DISTORTIONS

LOSSES = {
    "softmax": keras.losses.CategoricalCrossentropy,
    "noisy-softmax": losses.NoisySoftmax,
    "squared-hinge": losses.SquaredHinge,
    "radius-margin": losses.RadiusMargin,
    "center": losses.CenterLoss,
    "arcface": losses.ArcFace,
}
STRATEGIES = ("auto", "scratch", "finetune", "head", "freeze")
PRETRAINED = "hf://facebook/dinov2-small"
PHOTO_SIDE = 154
IMAGES_SEEN = 220_000  # the default training from scratch, in images


def loss_name(name: str) -> str:
    """Return the key in `LOSSES` for any spelling, such as `NoisySoftmax` or `center_loss`."""
    letters = re.sub(r"[\W_]|loss$", "", str(name).lower())
    for key in LOSSES:
        if letters == key.replace("-", ""):
            return key
    raise ValueError(f"Unknown loss {name!r}; choose one of {', '.join(LOSSES)}.")


@dataclass(frozen=True)
class Recipe:
    """Every choice in one training run. What is left at `None` or "auto" is chosen from the data.

    Args:
        backbone: A name for `backbones.load`, or a `keras.Model`, which is copied. By default
            `convnet` for small grey or tiny images, and a pretrained DINOv2 for the rest.
        image_size: The side to which images are resized when the recipe reads them.
        strategy: `"scratch"` starts from random weights. `"head"` freezes the backbone and solves
            the head. `"finetune"` goes on to train everything, and `"freeze"` all but the first
            `freeze` layers. `"auto"` is scratch for a network without pretrained weights, else head;
            or finetune if you ask for `epochs` or `companions`.
        freeze: How many layers the freeze strategy keeps, as in `backbones.freeze`; by default half.
        loss: softmax, noisy-softmax, squared-hinge, radius-margin, center or arcface.
        loss_options: The loss's arguments, such as `{"alpha": 0.5}`.
        alternate: Whether radius-margin uses `AlternatingClassifierUpdate`.
        companions, companion_weight, companion_loss, fuse: As in `Classifier`. `fuse` is "auto"
            for a pretrained backbone unless you pass `()`.
        scales: If given, the backbone goes through `backbones.multiscale` with these.
        regularization: The solved head's penalty, as a multiple of the usual one. By default validation chooses.
        augment: none, flip, crop (pad, crop and flip) or affine. Grey images are never flipped unasked.
        epochs, batch_size, learning_rate, weight_decay: For AdamW, with a warm-up and a cosine decay.
        seed: Decides the initial weights, the order of the images, and all noise.
    """

    backbone: Any = None
    image_size: int | None = None
    strategy: str = "auto"
    freeze: int | None = None
    loss: str = "softmax"
    loss_options: dict[str, Any] = field(default_factory=dict)
    alternate: bool = True
    companions: str | Sequence[str] | None = None
    companion_weight: float = 0.1
    companion_loss: str | None = None
    fuse: str | Sequence[str] | None = None
    scales: Sequence[float] | None = None
    regularization: float | None = None
    augment: str = "auto"
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    weight_decay: float = 0.05
    seed: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "loss", loss_name(self.loss))
        if isinstance(self.backbone, os.PathLike):
            object.__setattr__(self, "backbone", os.fspath(self.backbone))
        for name, choices in (("strategy", STRATEGIES), ("augment", ("auto", *DISTORTIONS))):
            if getattr(self, name) not in choices:
                raise ValueError(f"Unknown {name} {getattr(self, name)!r}; choose one of {', '.join(choices)}.")
        for name in ("image_size", "epochs", "batch_size", "learning_rate", "regularization"):
            if getattr(self, name) is not None and not getattr(self, name) > 0:
                raise ValueError(f"`{name}` must be positive. Received: {name}={getattr(self, name)}")
        if not 0 <= self.seed < 2**31:
            raise ValueError(f"`seed` must be from 0 to 2147483647. Received: seed={self.seed}")
        if self.freeze is not None and self.strategy not in ("auto", "freeze"):
            raise ValueError(f"`freeze` belongs to the freeze strategy; drop it, or drop strategy={self.strategy!r}.")
        if self.companions and self.strategy == "head":
            raise ValueError("Companions train hidden layers, which the head strategy freezes; choose finetune.")
        self.make_loss()

    def replace(self, **changes: Any) -> Recipe:
        """Return a copy with these fields changed."""
        return dataclasses.replace(self, **changes)

    def make_loss(self) -> keras.losses.Loss:
        """Return the loss for `compile`."""
        try:
            return LOSSES[self.loss](**self.loss_options)
        except TypeError as error:
            raise ValueError(
                f"The loss {self.loss} does not take the options {self.loss_options}; check them."
            ) from error

    def as_dict(self) -> dict[str, Any]:
        """Return the fields as JSON would hold them."""
        values = {f.name: getattr(self, f.name) for f in dataclasses.fields(self)}
        if isinstance(self.backbone, keras.Model):
            values["backbone"] = f"<model {self.backbone.name}>"
        return {key: list(value) if isinstance(value, tuple) else value for key, value in values.items()}

    def load(self, source: Any) -> Data:
        """Read `source` at the size that this recipe trains at. `Data` passes through."""
        if isinstance(source, Data):
            return source
        size: Any = self.image_size
        backbone = self.backbone
        if size is None and isinstance(backbone, str) and backbone.lower().endswith(".keras"):
            backbone = backbones.load(backbone)
        if size is None and isinstance(backbone, keras.Model) and None not in backbone.input_shape[1:3]:
            size = backbone.input_shape[1:3]
        if isinstance(backbone, str) and backbone in NETWORKS:
            largest = 64
        else:
            largest = PHOTO_SIDE if backbone in (None, PRETRAINED) else 224
        return sources.load(source, size, largest_size=largest)

    def resolved(self, data: Data) -> Recipe:
        """Return the recipe with every open choice made for `data`."""
        train = data.splits["train"]
        sample = train.images(np.linspace(0, len(train) - 1, 64).astype(int))
        grey, side = np.ptp(sample, axis=-1).mean() < 1, max(data.image_shape[:2])
        backbone = self.backbone
        if backbone is None:
            backbone = "convnet" if side < 32 or (grey and side <= 64) or self.strategy == "scratch" else PRETRAINED
        strategy = self._auto_strategy(backbone) if self.strategy == "auto" else self.strategy
        scratch = strategy == "scratch"
        augment = self.augment
        if augment == "auto":
            # A frozen part runs once an image only if the images stay the same.
            augment = "none" if strategy in ("head", "freeze") or side < 12 else "affine" if grey else "crop"
        # On cached features a step costs the same whatever its size.
        steps = {"scratch": 150, "head": 20}.get(strategy, len(train))
        batch_size = next((size for size in (128, 64) if len(train) >= steps * size), 32)
        return self.replace(
            backbone=backbone,
            strategy=strategy,
            fuse=(() if scratch else "auto") if self.fuse is None else self.fuse,
            augment=augment,
            epochs=self.epochs or (int(np.clip(round(IMAGES_SEEN / len(train)), 4, 40)) if scratch else 5),
            batch_size=self.batch_size or batch_size,
        )

    def _auto_strategy(self, backbone: Any) -> str:
        if self.freeze is not None:
            return "freeze"
        if isinstance(backbone, str) and backbone in NETWORKS:
            return "scratch"
        return "finetune" if self.epochs is not None or self.companions else "head"
