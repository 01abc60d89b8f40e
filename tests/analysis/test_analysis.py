import keras
import numpy as np
import pytest
from helpers import small_network

import keras_heads as kh
from keras_heads import analysis


@pytest.fixture(scope="module")
def fitted(digits):
    keras.utils.set_random_seed(0)
    model = small_network(extra=[keras.layers.Dense(10)])
    model.compile(keras.optimizers.Adam(0.01), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    saturation = analysis.Saturation(*digits)
    model.fit(*digits, epochs=2, callbacks=[saturation], verbose=0)
    return model, keras.ops.softmax(model(digits[0])).numpy(), saturation.curve


def test_measurements_of_predictions(fitted, digits):
    (model, probabilities, saturation), (x, y) = fitted, digits
    wrong = probabilities.argmax(1) != y
    top_5 = np.mean([label in np.argsort(row)[-5:] for row, label in zip(probabilities, y, strict=True)])
    assert analysis.top_k_accuracy(model, x, y).series["accuracy"] == pytest.approx([1 - wrong.mean(), top_5])
    assert saturation.series["true class"][1] == pytest.approx(probabilities[np.arange(600), y].mean(), rel=1e-4)
    [errors] = analysis.error_by_scale(model, x, y, (0.4, 1)).series.values()
    assert errors[0] > 0.5 > errors[1] == pytest.approx(wrong.mean())
    gallery = analysis.mistakes(model, x, y, 3)
    assert gallery.indices == np.argsort(-probabilities.max(1) * wrong)[:3].tolist()
    assert gallery.captions[0] in gallery.plot().svg()


def test_measurements_of_features(fitted, digits):
    model, (x, y) = fitted[0], (digits[0][:150], digits[1][:150])
    maps = analysis.feature_maps(model, x[0]).images
    assert maps.shape == (8, 8, 8)
    assert (maps > 0).mean((1, 2)).max() == pytest.approx(0.3, abs=0.02)
    space, pixels = analysis.feature_space(model, x, y, layer="scale"), x.reshape(150, -1) / 255
    assert space.within == pytest.approx(
        np.mean([np.linalg.norm(p - pixels[y == k].mean(0)) for p, k in zip(pixels, y, strict=True)]), rel=1e-4
    )
    assert space.points.shape == (150, 2)
    [same], [smaller] = (analysis.invariance_score(model, x, ["conv2"], [s]).series[model.name] for s in (1, 0.5))
    assert same == pytest.approx(100)
    assert smaller < 60


def test_a_unit_that_only_sees_size_is_not_invariant():
    """Every enlarged square reaches the border, and no original does."""
    x = np.zeros((100, 20, 20, 1), "float32")
    x[:, 2:18, 2:18] = np.arange(150, 250).reshape(-1, 1, 1, 1)
    x[:, 0] = np.arange(100).reshape(-1, 1, 1) % 20
    weights = np.zeros((400, 2))
    weights[10, 0] = weights[210, 1] = 1
    for unit, expected in ((0, 0), (1, 100)):
        dense = keras.layers.Dense(1, use_bias=False)
        model = keras.Sequential([keras.Input((20, 20, 1)), keras.layers.Flatten(), dense])
        dense.set_weights([weights[:, [unit]]])
        assert analysis.invariance_score(model, x, scales=(0.7, 1.4)).series[model.name] == [pytest.approx(expected)]


def test_companions_raise_the_first_layers_gradient_variance(digits):
    variances = []
    for companions in (None, ["conv1"]):
        keras.utils.set_random_seed(0)
        model = kh.Classifier(small_network(), 10, companions=companions, companion_weight=10)
        model.compile("sgd", "sparse_categorical_crossentropy")
        variances.append(analysis.gradient_variance(model, *digits, limit=64).series["classifier"])
    assert variances[1][0] > 2 * variances[0][0]
    assert variances[1][1:] == pytest.approx(variances[0][1:])


def test_studies(digits):
    data, choices = kh.data.load(digits), {"backbone": small_network(), "seeds": 1}
    sizes = analysis.training_size_study(data, [20, 400], ["squared-hinge"], **choices)
    assert all(few > 2 * many for few, many in sizes.series.values())
    tight, loose = analysis.sweep(data, "radius-margin", "lam", [1e-4, 10], **choices).series["radius-margin"]
    assert tight > loose
    accuracy, seconds = analysis.freeze_depth_study(data, [1], backbone=small_network(), epochs=1)
    assert accuracy.series["validation"][0] > 0.9
    assert seconds.x == [1]
