import copy

import keras
import numpy as np
import pytest
from helpers import array, needs_tensorflow, small_network
from scipy.spatial.distance import pdist
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

import keras_heads as kh
from keras_heads.callbacks import AlternatingClassifierUpdate
from keras_heads.callbacks.solver import HeadProblem, squared_diameter


def compiled(loss=None, optimizer="adam", classes=10, **options):
    model = kh.Classifier(small_network(extra=[keras.layers.Dense(20, "relu")]), classes)
    model.compile(optimizer, loss or kh.losses.RadiusMargin(), metrics=["accuracy"], **options)
    return model


@pytest.mark.parametrize(("classes", "ema"), [(10, False), (1, True)])
def test_the_head_ends_at_linear_svcs_optimum(classes, ema, digits):
    x, y = digits[0], digits[1] % max(classes, 2)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    model = compiled(kh.losses.RadiusMargin(0.5), keras.optimizers.Adam(use_ema=ema), classes)
    model.fit(x, y, callbacks=[AlternatingClassifierUpdate(x, y, sample_weight=weights)], verbose=0)
    features = model.embed(x).astype("float64")
    c = 250 * 0.5 / len(y) / pdist(features, "sqeuclidean").max()
    svc = LinearSVC(C=c, dual=False, tol=1e-10, intercept_scaling=100).fit(features, y, weights)

    def energy(kernel, bias):
        signs = (2 * np.eye(max(classes, 2))[y] - 1)[:, -classes:]
        return (kernel**2).sum() / 2 + c * weights @ (np.maximum(1 - signs * (features @ kernel + bias), 0) ** 2).sum(1)

    ours = energy(array(model.head.kernel), array(model.head.bias))
    assert ours == pytest.approx(energy(svc.coef_.T, svc.intercept_), rel=1e-4)


def test_the_solve_follows_fits_class_weights_and_never_sees_its_validation_split(digits):
    x, y = digits[0], digits[1].copy()
    y[y == 9] = 0
    y[-60:] = 9  # only in the validation split
    model = compiled()
    class_weight = {k: float(k != 3) for k in range(10)}
    model.fit(
        x, y, validation_split=0.1, class_weight=class_weight, callbacks=[AlternatingClassifierUpdate(x, y)], verbose=0
    )
    lengths = np.linalg.norm(array(model.head.kernel), axis=0)
    assert np.flatnonzero(lengths < 0.05 * lengths.max()).tolist() == [3, 9]


def test_softmax_reaches_logistic_regressions_optimum(digits):
    x, y = digits[0].reshape(600, -1) / 255, digits[1]
    kernel, _ = HeadProblem(x, np.eye(10)[y]).solve("softmax", 0.01, tolerance=1e-6)
    expected = LogisticRegression(alpha=6, tol=1e-10, max_iter=2000).fit(x.astype("float64"), y)
    np.testing.assert_allclose(kernel, expected.coef_.T, atol=2e-3)


def test_the_diameter_is_the_largest_distance():
    points = np.random.default_rng(0).normal(size=(700, 3))
    assert squared_diameter(points) == pytest.approx(pdist(points, "sqeuclidean").max())


def test_the_logged_score_is_the_checkpoints(digits, tmp_path):
    model = compiled()
    callbacks = [keras.callbacks.ModelCheckpoint(tmp_path / "m.keras"), AlternatingClassifierUpdate(*digits)]
    logs = model.fit(*digits, validation_data=digits, callbacks=callbacks, verbose=0).history
    saved = keras.saving.load_model(tmp_path / "m.keras")
    assert (array(saved(digits[0])).argmax(1) == digits[1]).mean() == pytest.approx(logs["val_accuracy"][0])
    assert logs["val_accuracy"][0] > logs["accuracy"][0] + 0.3


@needs_tensorflow
def test_the_schedule_follows_steps_and_a_sorted_dataset_is_sampled_throughout(digits):
    import tensorflow as tf

    order = np.argsort(digits[1])
    dataset = tf.data.Dataset.from_tensor_slices((digits[0][order], digits[1][order])).batch(10)
    solves = []

    class Counting(AlternatingClassifierUpdate):
        def solve(self):
            solves.append(int(self.model.optimizer.iterations))
            super().solve()

    model = compiled(steps_per_execution=4)
    model.fit(*digits, batch_size=25, callbacks=[copy.deepcopy(Counting(dataset, every=7, max_samples=200))], verbose=0)
    assert solves == [8, 16, 24]
    assert set(array(model(digits[0])).argmax(1)) == set(range(10))


@pytest.mark.parametrize("loss", [kh.losses.ArcFace(), kh.losses.SquaredHinge("pairwise"), "categorical_crossentropy"])
def test_refuses_a_loss_that_it_cannot_solve(loss, digits):
    with pytest.raises(ValueError, match="can solve only"):
        compiled(loss).fit(*digits, callbacks=[AlternatingClassifierUpdate(*digits)], verbose=0)
