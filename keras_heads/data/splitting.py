"""Setting validation images aside."""

from collections.abc import Sequence

import numpy as np

from keras_heads.types import Array

MOST_VALIDATION = 5000
SVHN_VALIDATION = {"train": 400, "extra": 200}  # images a class, from Lee et al. (2015)


def hold_out(labels: Array, digests: Sequence[bytes], quota: Array, seed: int) -> Array:
    """Return which images to set aside: about `quota[k]` of class k, with copies kept together.

    The choice follows the images' content, so neither their names nor their order matters.
    Each class keeps at least one image.
    """
    groups: dict[bytes, list[int]] = {}
    for position, digest in enumerate(digests):
        groups.setdefault(digest, []).append(position)
    ordered = [groups[digest] for digest in sorted(groups)]
    left = np.bincount(labels, minlength=len(quota)).tolist()
    wanted, classes = quota.tolist(), labels.tolist()
    held = np.zeros(len(labels), bool)
    for i in np.random.default_rng(seed).permutation(len(ordered)):
        members = [classes[position] for position in ordered[i]]
        if all(wanted[k] > 0 and left[k] > members.count(k) for k in set(members)):
            held[ordered[i]] = True
            for k in members:
                wanted[k] -= 1
                left[k] -= 1
    return held


def with_validation(splits: Array, labels: Array, digests: list[bytes], share: float, seed: int) -> Array:
    """Return each image's split, with a validation split made from the training images if there is none."""
    splits = splits.copy()
    classes = int(labels.max()) + 1
    if "validation" not in splits and share > 0:
        for name in ("train", "extra"):
            rows = np.flatnonzero(splits == name)
            counts = np.bincount(labels[rows], minlength=classes)
            quota = np.maximum(np.round(counts * min(share, MOST_VALIDATION / max(len(rows), 1))), 1)
            if "extra" in splits:
                quota = np.minimum(quota if counts.min() < 2000 else np.inf, np.full(classes, SVHN_VALIDATION[name]))
            held = hold_out(labels[rows], [digests[row] for row in rows], quota, seed)
            splits[rows[held]] = "validation"
    splits[splits == "extra"] = "train"
    return splits
