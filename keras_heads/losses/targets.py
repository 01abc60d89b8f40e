"""Labels in every form that people pass them, and the cross-entropy against them."""

from keras import ops

from keras_heads.types import Array, Tensor


def to_targets(labels: Tensor, classes: int) -> Tensor:
    """Return `(n, classes)` targets from labels shaped `(n,)` or `(n, 1)`, or from one-hot rows.

    A label that is no class gives a row of zeros. With two classes, a label between 0 and 1 is
    the probability of the second.
    """
    labels = ops.cast(labels, "float32")
    if len(labels.shape) == 2 and labels.shape[-1] == classes:
        return labels
    if len(labels.shape) > 2 or (len(labels.shape) == 2 and labels.shape[-1] not in (1, None)):
        raise ValueError(
            f"Labels must be class numbers shaped (n,) or (n, 1), or one-hot rows of {classes}. "
            f"Received: shape={tuple(labels.shape)}"
        )
    column = ops.reshape(labels, (-1, 1))
    if classes == 2:
        known = ops.logical_and(column >= 0, column <= 1)
        return ops.where(known, ops.concatenate([1 - column, column], axis=1), 0.0)
    return ops.cast(ops.equal(column, ops.arange(classes, dtype="float32")), "float32")


def two_sided(values: Tensor) -> Tensor:
    """Turn one unit's column z into the two columns (−z/2, z/2), whose softmax is its sigmoid."""
    return ops.concatenate([-values, values], axis=-1) / 2 if values.shape[-1] == 1 else values


def cross_entropy(targets: Tensor, logits: Tensor) -> Tensor:
    """Return each sample's softmax cross-entropy."""
    return -ops.sum(targets * ops.log_softmax(two_sided(logits)), axis=-1)


def checked_targets(labels: Tensor, classes: int) -> Array:
    """Return `to_targets` in NumPy, or raise if a label is missing or is no class."""
    if labels is None:
        raise ValueError("Labels are needed: pass `y`, or a dataset of (inputs, labels).")
    targets = ops.convert_to_numpy(to_targets(ops.convert_to_tensor(labels), classes))
    if not (targets.max(axis=1) > 0).all():
        raise ValueError(out_of_range(classes))
    return targets


def out_of_range(classes: int) -> str:
    """Return the message for a label that is no class."""
    return (
        f"A label is out of range: with {classes} classes, labels must be whole numbers "
        f"from 0 to {classes - 1}. Renumber them, or pass the right `classes`."
    )
