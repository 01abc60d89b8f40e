"""The papers' fixed changes to images. Each maps a uint8 batch to another; see `Data.map`."""

import numpy as np
from PIL import Image
from scipy import ndimage

from keras_heads.data.dataset import Data
from keras_heads.types import Array


def rescale(images: Array, factor: float | Array) -> Array:
    """Scale each image about its centre, by one factor or one each, inside its frame. The gap is black."""
    height, width, channels = images.shape[1:]
    result = np.empty_like(images)
    for i, scale in enumerate(np.broadcast_to(factor, len(images))):
        across, down = width / scale, height / scale  # what the frame shows, in the original's pixels
        margin = max(0, int(np.ceil((max(across - width, down - height)) / 2))) + 1
        padded = np.pad(images[i], ((margin, margin), (margin, margin), (0, 0)))
        left, top = margin + (width - across) / 2, margin + (height - down) / 2
        image = Image.fromarray(padded[..., 0] if channels == 1 else padded)
        box = (left, top, left + across, top + down)
        result[i] = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR, box)).reshape(result[i].shape)
    return result


def mnist_scale(data: Data, seed: int = 0, counts: tuple[int, int, int] = (10_000, 2_000, 50_000)) -> Data:
    """Return MNIST-scale: all splits pooled and dealt anew, each image scaled by U(0.3, 1).

    Args:
        data: MNIST, or any other images.
        seed: Chooses the draw.
        counts: The sizes of the training, validation and test splits.
    """
    if sum(counts) > sum(data.counts.values()):
        raise ValueError(f"The data has only {sum(data.counts.values())} images. Received: counts={counts}")
    rng = np.random.default_rng(seed)
    parts = list(data.splits.values())
    pooled = type(parts[0])(
        np.concatenate([part.images() for part in parts]),
        np.arange(sum(data.counts.values())),
        np.concatenate([part.labels for part in parts]),
        np.concatenate([part.names for part in parts]),
    )
    dealt = np.split(rng.permutation(len(pooled)), np.cumsum(counts))
    splits = {name: pooled.take(rows) for name, rows in zip(("train", "validation", "test"), dealt, strict=False)}
    return Data(splits, data.class_names).map(lambda images: rescale(images, rng.uniform(0.3, 1, len(images))))


def deslant(images: Array, side: int = 20) -> Array:
    """Shear light-on-dark characters upright by their second moments, and crop `side` pixels about their centre."""
    rows, columns = np.indices(images.shape[1:3])
    result = np.zeros((len(images), side, side, images.shape[3]), "uint8")
    for image, target in zip(images, result, strict=True):
        mass = image.sum(axis=-1) / max(image.sum(), 1)
        y, x = (mass * rows).sum(), (mass * columns).sum()
        slant = (mass * (rows - y) * (columns - x)).sum() / max((mass * (rows - y) ** 2).sum(), 1e-6)
        matrix = np.array([[1, 0, 0], [slant, 1, 0], [0, 0, 1]])
        offset = np.array([y, x, 0]) - matrix @ [(side - 1) / 2, (side - 1) / 2, 0]
        ndimage.affine_transform(image, matrix, offset, output=target, order=1, mode="grid-constant")
    return result
