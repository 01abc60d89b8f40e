import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_heads as kh


def test_lenet5_learns_with_its_own_loss_and_optimiser(digits, tmp_path):
    x, y = np.kron(digits[0], np.ones((1, 3, 3, 1), "float32")), digits[1]
    model, optimizer = kh.lenet.classifier((24, 24, 1)), kh.lenet.LevenbergMarquardt()
    model.compile(optimizer, kh.losses.RBFLoss(), metrics=["accuracy"])
    passes = optimizer.passes(x, rates=[2e-3, 1e-3], samples=50)
    logs = model.fit(x, y, batch_size=4, epochs=5, callbacks=[passes], verbose=0).history
    assert model.count_params() == 60_000
    assert logs["accuracy"][-1] > 0.85
    assert float(optimizer.learning_rate) == pytest.approx(1e-3)
    model.save(tmp_path / "m.keras")
    np.testing.assert_array_equal(
        keras.saving.load_model(tmp_path / "m.keras").optimizer.curvatures[0], optimizer.curvatures[0]
    )


def test_the_step_is_eta_over_mu_plus_the_gauss_newton_diagonal():
    x = np.random.default_rng(0).normal(size=(2000, 3)).astype("float32")
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4, "tanh"), keras.layers.Dense(2)])
    with tf.GradientTape(persistent=True) as tape:
        outputs = model(x[:500])
        loss = tf.reduce_mean(model(x) ** 2)
    kernel = model.weights[0]
    exact = 2 * np.square(tape.jacobian(outputs, kernel.value)).sum(1).mean(0)
    before, gradient = kernel.numpy(), tape.gradient(loss, kernel)
    optimizer = kh.lenet.LevenbergMarquardt()
    model.compile(optimizer, "mse")
    model.fit(x, np.zeros((2000, 2)), batch_size=2000, callbacks=[optimizer.passes(x[:500], [0.1])], verbose=0)
    np.testing.assert_allclose(optimizer.curvatures[0], exact, rtol=0.3)
    np.testing.assert_allclose(before - kernel.numpy(), 0.1 * gradient / (0.02 + optimizer.curvatures[0]), atol=1e-6)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", kh.baselines.BASELINES)
def test_each_baseline_learns(name, digits):
    x, y = digits
    assert kh.baselines.make(name).fit(x[:500], y[:500]).score(x[500:], y[500:]) > 0.7
