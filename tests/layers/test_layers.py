import keras
import numpy as np
import pytest
from helpers import array, gradient, slope

from keras_heads import layers
from keras_heads.layers.lenet import C3_TABLE, digit_bitmaps

MAPS = (10, 10, 6)
EVERY_LAYER = {
    "companion": (lambda: layers.CompanionHead(3), MAPS),
    "global contrast": (lambda: layers.ContrastNormalization(), MAPS),
    "local contrast": (lambda: layers.ContrastNormalization(5), MAPS),
    "head": (lambda: layers.Head(3, kernel_regularizer="l2"), (5,)),
    "local response": (lambda: layers.LocalResponseNormalization(), MAPS),
    "maxout": (lambda: layers.Maxout(3), MAPS),
    "maxout mlp": (lambda: layers.MaxoutMLP((8, 4)), MAPS),
    "multi-scale": (lambda: layers.MultiScaleConv2D(4, 3, (0.7, 1, 2), "nearest"), MAPS),
    "patches": (lambda: layers.PatchEmbedding(4, 5), MAPS),
    "pixels": (lambda: layers.PixelNormalization((1, 2, 3), (0, 1, 0), bgr=True), (4, 4, 3)),
    "pool": (lambda: layers.PoolFeatures(), (5, 4)),
    "rbf": (lambda: layers.RBFOutput(), (84,)),
    "standardize": (lambda: layers.Standardize(), (5,)),
    "subsampling": (lambda: layers.Subsampling(), MAPS),
    "table": (lambda: layers.TableConv2D(), MAPS),
}


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("float32")


@pytest.mark.parametrize("name", EVERY_LAYER)
def test_shape_saving_and_mixed_precision(name, tmp_path):
    make, shape = EVERY_LAYER[name]
    x = normal(2, *shape)
    model = keras.Sequential([keras.Input(shape), make()])
    y = array(model(x))
    assert y.shape[1:] == model.output_shape[1:]
    model.save(tmp_path / "m.keras")
    np.testing.assert_array_equal(array(keras.saving.load_model(tmp_path / "m.keras")(x)), y)
    keras.config.set_dtype_policy("mixed_float16")
    half = keras.Sequential([keras.Input(shape), make()])
    half.set_weights(model.get_weights())
    np.testing.assert_allclose(array(half(x)), y, atol=0.02 * np.abs(y).max())


def test_maxout_mlp_is_two_convolutions_and_a_maximum():
    x, layer = normal(2, 3, 3, 4), layers.MaxoutMLP((5, 2), pieces=3)
    y = array(layer(x))
    w1, b1, w2, b2 = layer.get_weights()
    wide = np.maximum(x @ w1 + b1, 0) @ w2 + b2
    np.testing.assert_allclose(y, np.stack([wide[..., :3].max(-1), wide[..., 3:].max(-1)], -1), atol=1e-5)
    with pytest.raises(ValueError, match="multiple of pieces"):
        layers.Maxout(3)(keras.Input((4,)))


def test_contrast_normalization():
    x = 100 + 30 * normal(2, 9, 9, 3)
    expected = (x - x.mean((1, 2, 3), keepdims=True)) / x.std((1, 2, 3), keepdims=True)
    np.testing.assert_allclose(array(layers.ContrastNormalization()(x)), expected, atol=1e-4)

    def local_mean(v):
        result = np.zeros_like(v)
        rows, columns = np.indices((9, 9))
        for i, j in np.ndindex(9, 9):
            inside = np.maximum(abs(rows - i), abs(columns - j)) <= 2
            bell = inside * np.exp(-((rows - i) ** 2 + (columns - j) ** 2) / (2 * 1.25**2))
            result[:, i, j] = (v * bell[..., None]).sum((1, 2)) / bell.sum()
        return result

    centred = x - local_mean(x)
    deviation = np.sqrt(local_mean(centred**2))
    expected = centred / np.maximum(deviation, deviation.mean((1, 2), keepdims=True))
    np.testing.assert_allclose(array(layers.ContrastNormalization(5)(x)), expected, atol=1e-4)
    assert np.abs(array(layers.ContrastNormalization(5)(0 * x + 7))).max() < 1e-4


def test_local_response_normalization():
    x = 40 * normal(1, 2, 2, 7)
    sums = np.stack([(x[..., max(c - 2, 0) : c + 3] ** 2).sum(-1) for c in range(7)], -1)
    np.testing.assert_allclose(array(layers.LocalResponseNormalization()(x)), x / (2 + 1e-4 * sums) ** 0.75, rtol=1e-4)


def test_c3_reads_only_the_maps_in_its_table():
    layer = layers.TableConv2D()
    for source in range(6):
        x = np.zeros((1, 5, 5, 6), "float32")
        x[..., source] = 1
        assert [bool(v) for v in array(layer(x)).ravel()] == [source in maps for maps in C3_TABLE]
    assert layer.count_params() == 1516


def test_subsampling_rbf_and_scaled_tanh():
    x, layer = normal(1, 2, 2, 3), layers.Subsampling()
    y = array(layer(x))
    np.testing.assert_allclose(y.ravel(), x.sum((0, 1, 2)) * array(layer.coefficient), atol=1e-6)
    bitmaps = digit_bitmaps()
    distances = -array(layers.RBFOutput()(bitmaps))
    np.testing.assert_array_equal(distances, 4 * (bitmaps[:, None] != bitmaps).sum(-1))
    assert (distances + 100 * np.eye(10)).min() >= 40
    np.testing.assert_allclose(array(layers.scaled_tanh(np.array([-1.0, 1.0], "float32"))), [-1, 1], atol=1e-4)


@pytest.mark.parametrize("sides", [(26, 11), (9, 3), (8, 13)])
def test_a_companions_gradient_is_its_slope(sides):
    layer, x = layers.CompanionHead(3), normal(2, *sides, 2)
    layer.build(x.shape)

    def total(x):
        return keras.ops.sum(keras.ops.square(layer(x)))

    [found] = gradient(total, x)
    direction = np.random.default_rng(5).normal(size=x.shape).astype("float32")
    assert (found * direction).sum() == pytest.approx(slope(total, [x], 0, direction, 0.5), rel=5e-3)
