import keras
import numpy as np
import pytest
from helpers import array, small_network
from keras import layers

import keras_heads as kh


def nested():
    stem = keras.Sequential([layers.Conv2D(4, 4, 4, name="stem"), layers.BatchNormalization(name="stem_bn")])
    images = keras.Input((16, 16, 3))
    x = stem(layers.Normalization(mean=[1, 2, 3], variance=[4, 5, 6])(layers.Lambda(lambda v: v * 2)(images)))
    shared = layers.Conv2D(4, 3, padding="same", name="shared")
    x = shared(shared(x)) + layers.Conv2D(4, 1, name="point")(x)
    return keras.Model(images, layers.Dense(2, name="dense")(x))


def test_multiscale_keeps_the_weights_and_leaves_its_argument():
    model, x = nested(), np.random.default_rng(0).normal(size=(2, 16, 16, 3)).astype("float32")
    before = array(model(x))
    np.testing.assert_allclose(array(kh.backbones.multiscale(model, (1,))(x)), before, atol=1e-6)
    converted = kh.backbones.multiscale(model)
    assert [layer.name for layer in converted.layers if isinstance(layer, kh.layers.MultiScaleConv2D)] == [
        "stem",
        "shared",
    ]
    assert np.abs(array(converted(x)) - before).max() > 0.01
    converted.set_weights([0 * w for w in converted.get_weights()])
    np.testing.assert_array_equal(array(model(x)), before)


def test_freeze_counts_convolutions_and_can_be_undone():
    model = nested()

    def trainable():
        return {w.path.split("/")[-2] for w in model.trainable_weights}

    kh.backbones.freeze(model, 3)
    assert trainable() == {"dense"}
    kh.backbones.freeze(model, 1)
    assert trainable() == {"shared", "point", "dense"}
    assert not kh.backbones.copy(model).get_layer("stem_bn").trainable
    kh.backbones.freeze(model)
    assert not trainable()
    kh.backbones.freeze(model, 0)
    assert trainable() == {"stem", "stem_bn", "shared", "point", "dense"}
    with pytest.raises(ValueError, match="has 3 layers"):
        kh.backbones.freeze(model, 4)


def test_multiscale_names_an_unknown_layer():
    with pytest.raises(ValueError, match="no Conv2D layer called 'pool'"):
        kh.backbones.multiscale(small_network(), layers=["pool"])
