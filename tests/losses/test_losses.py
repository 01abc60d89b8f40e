import itertools

import keras
import numpy as np
import pytest
from helpers import array, gradient, slope
from hypothesis import given
from hypothesis import strategies as st
from keras import ops

from keras_heads import losses
from keras_heads.losses.center_loss import moved_centers
from keras_heads.losses.noisy_softmax import NOISES

N, D, C = 7, 5, 4
RNG = np.random.default_rng(0)
X, W, B, XI, CENTERS = (RNG.normal(size=s).astype("float32") for s in [(N, D), (D, C), C, N, (C, D)])
Y = RNG.integers(C, size=N)
ONES = np.ones(N, "float32")


def computed(loss, x=X, w=W, y=Y, weights=ONES, training=True):
    x, w = ops.convert_to_tensor(x, "float32"), ops.convert_to_tensor(w, "float32")
    scores, targets = ops.matmul(x, w) + ops.convert_to_tensor(B), np.eye(C, dtype="float32")[y]
    if not isinstance(loss, losses.HeadLoss):
        return loss(y, scores, weights)
    tensors = {"features": x, "kernel": w, "scores": scores, "logits": scores, "centers": CENTERS, "weights": weights}
    tensors["bias"] = B
    return loss(targets, tensors | ({"noise": XI[: len(y)]} if training else {}), weights)


def cross_entropy(f, y):
    return np.log(np.exp(f).sum()) - f[y]


def one_sample(loss, x, w, y, xi, everyone):
    """Each loss for one sample, as its paper writes it."""
    f, length = x @ w + B, np.linalg.norm(w[:, y]) * np.linalg.norm(x)
    cosine = w[:, y] @ x / length
    hinge = sum(max(1 - (1 if c == y else -1) * f[c], 0) ** 2 for c in range(C))
    match loss:
        case losses.NoisySoftmax(alpha=alpha):
            sigma = alpha * length * (1 - cosine)
            shifts = [sigma * abs(xi), sigma * xi, -sigma * abs(xi), 0, alpha * abs(xi), alpha * length * abs(xi)]
            f[y] -= shifts[["annealed", "normal", "negative", "none", "free", "amplitude"].index(loss.noise)]
            return cross_entropy(f, y)
        case losses.SquaredHinge(form="pairwise"):
            return sum(max(1 - (f[y] - f[k]), 0) ** 2 for k in range(C) if k != y)
        case losses.SquaredHinge():
            return hinge
        case losses.RadiusMargin():
            diameter2 = max(((a - b) ** 2).sum() for a, b in itertools.product(everyone, everyone))
            return (diameter2 * (w**2).sum() / 2 + loss.lam * 250 * hinge) / (250 * loss.lam)
        case losses.CenterLoss():
            return cross_entropy(f, y) + loss.lam / 2 * ((x - CENTERS[y]) ** 2).sum()
        case losses.RBFLoss():
            return -f[y] + np.log(np.exp(-loss.j) + np.exp(f).sum())
    f = x @ w / np.linalg.norm(x) / np.linalg.norm(w, axis=0)
    f[y] = np.cos(np.arccos(cosine) + loss.margin)
    return cross_entropy(loss.scale * f, y)


def reference(loss, x, w):
    x, w = x.astype("float64"), w.astype("float64")
    return np.mean([one_sample(loss, x[i], w, Y[i], XI[i], x) for i in range(N)])


EVERY_LOSS = [
    *(losses.NoisySoftmax(0.3, noise) for noise in NOISES),
    losses.SquaredHinge(),
    losses.SquaredHinge("pairwise"),
    losses.RadiusMargin(0.1),
    losses.CenterLoss(0.2),
    losses.ArcFace(8, 0.1),
    losses.RBFLoss(),
]


@pytest.mark.parametrize("loss", EVERY_LOSS, ids=lambda loss: loss.name)
def test_value_gradient_and_config(loss):
    loss = keras.losses.deserialize(keras.losses.serialize(loss))
    assert float(computed(loss)) == pytest.approx(reference(loss, X, W), rel=1e-5)
    for i, found in enumerate(gradient(lambda x, w: computed(loss, x, w), X, W)):
        direction = np.random.default_rng(i + 1).normal(size=found.shape)
        numeric = slope(lambda x, w: reference(loss, x, w), (X, W), i, direction, 1e-6)
        assert (found * direction).sum() == pytest.approx(numeric, rel=1e-3)


@pytest.mark.parametrize("loss", EVERY_LOSS, ids=lambda loss: loss.name)
def test_gradients_are_finite_at_zero_and_at_perfect_alignment(loss):
    x = np.stack([np.zeros(D), W[:, Y[1]], -W[:, Y[2]], *np.zeros((N - 3, D))])
    assert all(np.isfinite(g).all() for g in gradient(lambda x, w: computed(loss, x, w), x, W))


def test_noisy_softmax_is_softmax_at_alpha_zero_and_outside_training():
    plain = float(keras.losses.SparseCategoricalCrossentropy(from_logits=True)(Y, X @ W + B))
    assert float(computed(losses.NoisySoftmax(0))) == pytest.approx(plain)
    assert float(computed(losses.NoisySoftmax(1), training=False)) == pytest.approx(plain)
    assert float(computed(losses.NoisySoftmax(1))) > plain


@given(st.floats(0.01, 100))
def test_radius_margin_ignores_the_features_scale(a):
    loss = losses.RadiusMargin(0.05)
    assert float(computed(loss, X * a, W / a)) == pytest.approx(float(computed(loss)), rel=1e-4)


@given(st.integers(2, 6), st.permutations(range(N)))
def test_radius_margin_ignores_the_batchs_size_and_order(copies, order):
    loss, rows = losses.RadiusMargin(0.05), np.tile(order, copies)
    repeated = computed(loss, X[rows], W, Y[rows], ONES[rows], training=False)
    assert float(repeated) == pytest.approx(float(computed(loss)), rel=1e-4)


def test_radius_margin_of_one_image_is_its_hinge():
    alone = {"x": X[:1], "y": Y[:1], "weights": ONES[:1]}
    assert float(computed(losses.RadiusMargin(), **alone)) == pytest.approx(
        float(computed(losses.SquaredHinge(), **alone))
    )


def test_a_sample_of_weight_zero_moves_neither_diameter_nor_centres():
    weights, far = np.r_[0, ONES[1:]].astype("float32"), np.r_[X[:1] + 1000, X[1:]]
    loss = losses.RadiusMargin()
    assert float(computed(loss, far, weights=weights)) == pytest.approx(float(computed(loss, weights=weights)))
    moved = array(
        moved_centers(*map(ops.convert_to_tensor, (np.eye(C, dtype="float32")[Y], far, CENTERS, weights)), 0.5)
    )
    for k in range(C):
        members = X[1:][Y[1:] == k]
        np.testing.assert_allclose(
            moved[k], CENTERS[k] + 0.5 * (members - CENTERS[k]).sum(0) / (1 + len(members)), atol=1e-5
        )


def test_a_plain_model_is_told_what_to_use():
    model = keras.Sequential([keras.Input((D,)), keras.layers.Dense(C)])
    model.compile("adam", losses.RadiusMargin())
    with pytest.raises(Exception, match=r"Classifier\.from_model"):
        model.fit(X, Y, verbose=0)
