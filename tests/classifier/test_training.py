import keras
import numpy as np
import pytest
from helpers import array, needs_tensorflow, small_network

import keras_heads as kh

SPARSE = "sparse_categorical_crossentropy"
LOSSES = [
    kh.losses.NoisySoftmax,
    kh.losses.SquaredHinge,
    kh.losses.RadiusMargin,
    kh.losses.CenterLoss,
    kh.losses.ArcFace,
]


def compiled(loss=SPARSE, classes=10, optimizer=None, metrics=("accuracy",), backbone=None, **options):
    keras.utils.set_random_seed(0)
    model = kh.Classifier(backbone or small_network(), classes, **options)
    model.compile(optimizer or keras.optimizers.Adam(0.01), loss, metrics=list(metrics))
    return model


@pytest.mark.parametrize("loss", LOSSES)
def test_each_loss_learns_with_every_method_and_reloads(loss, digits, tmp_path):
    x, y = digits
    model = compiled(loss(), backbone=kh.backbones.multiscale(small_network(), (0.7, 1), 1), companions="auto")
    solves = [kh.callbacks.AlternatingClassifierUpdate(x, y)] if loss is kh.losses.RadiusMargin else []
    logs = model.fit(x, y, epochs=6, validation_data=(x[:100], y[:100]), callbacks=solves, verbose=0).history
    probabilities = model.predict(x, verbose=0)
    assert (probabilities.argmax(1) == y).mean() > 0.9
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-5)
    assert logs["val_accuracy"][-1] == pytest.approx((probabilities.argmax(1) == y)[:100].mean())
    assert min(logs["val_conv1_companion_accuracy"][-1], logs["conv2_companion_accuracy"][-1]) > 0.5
    assert all(values[-1] > 0 for values in logs.values())
    model.save(tmp_path / "m.keras")
    np.testing.assert_allclose(array(keras.saving.load_model(tmp_path / "m.keras")(x)), probabilities, atol=1e-5)


@pytest.mark.parametrize("loss", [kh.losses.NoisySoftmax, kh.losses.CenterLoss])
def test_a_resumed_run_is_an_unbroken_one(loss, digits, tmp_path):
    x, y = digits[0][:64], digits[1][:64]
    noisy = keras.layers.GaussianDropout(0.3)  # on PyTorch, plain dropout ignores its seed
    model = compiled(loss(), backbone=small_network(extra=[noisy]), companions="auto")
    model.fit(x, y, shuffle=False, verbose=0)
    model.save(tmp_path / "m.keras")
    resumed = keras.saving.load_model(tmp_path / "m.keras")
    for each in (model, resumed):
        each.fit(x, y, initial_epoch=1, epochs=2, shuffle=False, verbose=0)
    for a, b in zip(model.get_weights(), resumed.get_weights(), strict=True):
        np.testing.assert_array_equal(a, b)
    assert array(model.head.centers).any() == (loss is kh.losses.CenterLoss)


def test_stock_losses_get_logits_and_any_form_of_label(digits):
    x, y = digits[0][:20], digits[1][:20]
    model = compiled()
    model.head.kernel.assign(array(model.head.kernel) * 300)  # probabilities would underflow
    logits, one_hot = model.embed(x) @ array(model.head.kernel), np.eye(10)[y]
    entropy = float(keras.losses.SparseCategoricalCrossentropy(from_logits=True)(y, logits))
    cases = [
        (SPARSE, y[:, None].astype("float32"), entropy),
        (keras.losses.SparseCategoricalCrossentropy(from_logits=True), one_hot, entropy),
        (keras.losses.CategoricalCrossentropy(), y, entropy),
        ("squared_hinge", y, np.mean(np.maximum(1 - (2 * one_hot - 1) * logits, 0) ** 2)),
        (lambda labels, p: keras.ops.sum(p, axis=-1), y, 1.0),
    ]
    assert entropy > 17
    for loss, labels, expected in cases:
        model.compile("adam", loss)
        assert model.evaluate(x, labels, verbose=0, return_dict=True)["loss"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("loss", [SPARSE, kh.losses.RadiusMargin()])
def test_class_weights_scale_the_loss_and_the_companions(loss, digits):
    x, y = digits[0][:32], digits[1][:32]
    model = compiled(loss, optimizer=keras.optimizers.SGD(0.0), companions="auto")
    once, fivefold = (
        float(model.train_on_batch(x, y, class_weight=dict.fromkeys(range(10), w))[0]) for w in (1.0, 5.0)
    )
    assert fivefold == pytest.approx(5 * once, rel=1e-4)


@pytest.mark.parametrize("classes", [1, 2])
@pytest.mark.parametrize("loss", ["binary_crossentropy", kh.losses.RadiusMargin()])
def test_two_classes(classes, loss, digits):
    x, y = digits[0], (digits[1] == 0).astype(int)
    metrics = ["accuracy", keras.metrics.AUC(name="auc"), keras.metrics.SparseCategoricalAccuracy(name="sparse")]
    model = compiled(loss, classes, metrics=metrics)
    logs = model.fit(x, y, epochs=4, verbose=0).history
    assert min(logs["accuracy"][-1], logs["auc"][-1]) > 0.98
    assert logs["sparse"] == pytest.approx(logs["accuracy"])
    assert model.output_shape == (None, classes)


@pytest.mark.parametrize("label", [10, -1, 2.5])
def test_a_label_out_of_range_is_an_error(label, digits):
    x, y = digits[0][:40], digits[1][:40].astype("float32")
    y[-1] = label
    model = compiled(kh.losses.NoisySoftmax())
    for call in (model.fit, model.evaluate):
        with pytest.raises(ValueError, match="from 0 to 9"):
            call(x, y, verbose=0)
    assert np.isfinite(model.evaluate(x[:-1], y[:-1], verbose=0)[0])


def test_ignore_class_counts_as_in_keras(digits):
    x, y = digits[0][:20], np.r_[[-1] * 5, digits[1][5:20]]
    model = compiled(keras.losses.SparseCategoricalCrossentropy(ignore_class=-1))
    assert model.evaluate(x, y, verbose=0)[0] == pytest.approx(model.evaluate(x[5:], y[5:], verbose=0)[0], rel=1e-5)


def test_a_metric_on_logits_is_refused(digits):
    with pytest.raises(Exception, match="from_logits"):
        compiled(classes=1, metrics=[keras.metrics.AUC(from_logits=True)]).evaluate(digits[0], digits[1] % 2, verbose=0)


@pytest.mark.parametrize(("threshold", "moves"), [(100.0, False), (0.5, True)])
def test_a_companion_under_gamma_has_no_gradient(threshold, moves, digits):
    plain = compiled(optimizer=keras.optimizers.SGD(0.1))
    model = compiled(optimizer=keras.optimizers.SGD(0.1), companions=["conv1"], companion_threshold=threshold)
    for each in (plain, model):
        each.train_on_batch(digits[0][:32], digits[1][:32])
    first = [array(each.get_layer("conv1").kernel) for each in (plain, model)]
    assert np.allclose(*first, atol=1e-7) != moves


@pytest.mark.parametrize("choice", ["svm", "softmax"])
def test_companions_have_their_own_weights_and_decay_with_the_epoch(choice, digits):
    x, y = digits[0][:32], digits[1][:32]
    weights = {"conv2": 2.0, "conv1": 0.5}
    model = compiled(
        optimizer=keras.optimizers.SGD(0.0), companions="auto", companion_weight=weights, companion_loss=choice
    )
    logs = model.fit(x, y, initial_epoch=3, epochs=4, validation_data=(x, y), verbose=0).history
    term = sum(weight * logs[f"{name}_companion_loss"][0] for name, weight in weights.items())
    assert logs["loss"][0] == pytest.approx(logs["val_loss"][0] + term / 4, rel=1e-4)
    assert (logs["conv1_companion_loss"][0] > 6) == (choice == "svm")


@pytest.mark.parametrize("loss", [kh.losses.RadiusMargin, kh.losses.CenterLoss])
def test_mixed_precision_does_not_overflow(loss, digits):
    keras.config.set_dtype_policy("mixed_float16")
    model = compiled(loss(), backbone=small_network(extra=[keras.layers.Rescaling(300.0)]), companions="auto")
    assert np.isfinite(model.fit(digits[0][:33], digits[1][:33], verbose=0).history["loss"][0])
    assert array(model(digits[0][:2])).dtype == "float32"


@needs_tensorflow
def test_xla(digits):
    results = []
    for jit in (False, True):
        model = compiled(companions="auto")
        model.compile("sgd", kh.losses.RadiusMargin(), jit_compile=jit)
        results.append(model.fit(digits[0][:64], digits[1][:64], shuffle=False, verbose=0).history["loss"])
    assert results[0] == pytest.approx(results[1], rel=1e-4)


def test_calibration_keeps_the_classes_and_training_resets_it(digits):
    x, y = digits
    model = compiled(kh.losses.SquaredHinge())
    model.fit(x[:400], y[:400], epochs=6, verbose=0)
    before = array(model(x[400:]))
    model.calibrate(x[400:], y[400:])
    after = array(model(x[400:]))
    np.testing.assert_array_equal(before.argmax(1), after.argmax(1))
    accuracy = (after.argmax(1) == y[400:]).mean()
    assert abs(after.max(1).mean() - accuracy) < 0.05 < abs(before.max(1).mean() - accuracy)
    model.train_on_batch(x[:16], y[:16])
    assert float(array(model.head.temperature)) == 1


def test_frozen_layers_and_their_batch_normalisation_stay(digits):
    backbone = kh.backbones.freeze(kh.backbones.load("convnet", (8, 8, 1)), 1)
    model = compiled(backbone=backbone)
    before = {name: model.get_layer(name).get_weights() for name in ("conv1", "conv1_bn", "conv2_bn")}
    model.train_on_batch(digits[0][:32], digits[1][:32])
    same = {name: np.array_equal(old[-1], model.get_layer(name).get_weights()[-1]) for name, old in before.items()}
    assert same == {"conv1": True, "conv1_bn": True, "conv2_bn": False}


@needs_tensorflow
def test_stock_callbacks(digits, tmp_path):
    x, y = digits[0][:64], digits[1][:64]

    class Crash(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch == 1:
                raise KeyboardInterrupt

    def fit(*extra):
        model = compiled(kh.losses.NoisySoftmax(), companions="auto")
        callbacks = [
            keras.callbacks.BackupAndRestore(tmp_path / "backup"),
            keras.callbacks.ModelCheckpoint(tmp_path / "last.keras"),
            keras.callbacks.EarlyStopping(patience=5),
            keras.callbacks.ReduceLROnPlateau(),
            keras.callbacks.TensorBoard(tmp_path / "logs"),
        ]
        return model, model.fit(x, y, epochs=2, validation_data=(x, y), callbacks=[*callbacks, *extra], verbose=0)

    with pytest.raises(KeyboardInterrupt):
        fit(Crash())
    model, history = fit()
    assert history.epoch == [1]
    np.testing.assert_array_equal(array(keras.saving.load_model(tmp_path / "last.keras")(x)), array(model(x)))
    assert list((tmp_path / "logs").rglob("events*"))


@needs_tensorflow
@pytest.mark.filterwarnings("error:.*shuffle")
def test_only_a_foreign_dataset_draws_the_warning_about_shuffling(digits):
    data, model = kh.data.load(digits), kh.Classifier(small_network(), 10)
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(data.train, verbose=0)
    with pytest.warns(UserWarning, match="shuffle"):
        model.fit(data.train.take(1), verbose=0)
