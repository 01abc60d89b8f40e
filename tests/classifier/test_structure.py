import shutil

import keras
import numpy as np
import pytest
from helpers import array, needs_tensorflow, small_network
from keras import layers

import keras_heads as kh


def test_one_output_also_in_training(digits):
    model = kh.Classifier(small_network(), 10, companions="auto")
    np.testing.assert_allclose(array(model(digits[0][:3], training=True)).sum(1), 1, atol=1e-5)
    logits = kh.Classifier(model.backbone, 10, activation=None)
    expected = logits.embed(digits[0][:3]) @ array(logits.head.kernel)
    np.testing.assert_allclose(array(logits(digits[0][:3])), expected, atol=1e-5)


def test_nesting_is_refused():
    with pytest.raises(ValueError, match=r"keras\.Model\(classifier\.input"):
        kh.Classifier(small_network(), 3)(keras.Input((8, 8, 1)))


@needs_tensorflow
def test_grad_cam_and_summary(digits):
    import tensorflow as tf

    model, lines = kh.Classifier(small_network(), 10, companions="auto"), []
    probe = keras.Model(model.inputs, [model.get_layer("conv2").output, model.output])
    with tf.GradientTape() as tape:
        maps, probabilities = probe([digits[0][:1]])
        score = probabilities[:, 3]
    assert np.abs(tape.gradient(score, maps)).max() > 0
    model.summary(print_fn=lambda line, **_: lines.append(line))
    assert "conv1" in "".join(lines)


@needs_tensorflow
@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_plot_model():
    drawing = keras.utils.model_to_dot(kh.Classifier(small_network(), 3, "auto", "auto"), show_layer_names=True)
    assert all(name in drawing.create_svg().decode() for name in ("conv1", "fused", "head"))


@pytest.mark.parametrize(
    "ending",
    [
        lambda: [layers.Dense(4, "softmax")],
        lambda: [layers.Dense(4, use_bias=False)],
        lambda: [layers.Dense(4), layers.Softmax()],
        lambda: [layers.Dropout(0.5), layers.Dense(1, "sigmoid", bias_initializer="ones")],
    ],
)
def test_from_model_keeps_the_predictions(ending, digits):
    plain = small_network(extra=ending())
    model = kh.Classifier.from_model(plain, companions="auto", fuse=["conv1"])
    np.testing.assert_allclose(array(model(digits[0][:5])), array(plain(digits[0][:5])), atol=1e-6)


def test_from_model_keeps_the_regulariser(digits):
    plain = small_network(extra=[layers.Dense(10, "softmax", kernel_regularizer="l2")])
    results = []
    for model in (plain, kh.Classifier.from_model(plain)):
        model.compile("sgd", "sparse_categorical_crossentropy")
        results.append(model.evaluate(*digits, verbose=0, return_dict=True)["loss"])
    assert results[0] == pytest.approx(results[1], rel=1e-5)


def test_taps_inside_nested_models_and_on_functions(tmp_path):
    x = images = keras.Input((None, None, 3))
    for i in range(3):
        x = layers.Conv2D(4, 3, 2, "same", name=f"down{i}")(x)
        x = x + layers.Conv2D(4, 3, padding="same", name=f"branch{i}")(x)
    outer = keras.Sequential(
        [keras.Input((None, None, 3)), layers.Rescaling(0.5), keras.Model(images, x, name="inner")]
    )
    model = kh.Classifier(outer, ["a", "é"], companions="auto", fuse=["down0", "inner"])
    assert model.companions == ["branch0_add", "branch1_add"]
    assert model.head.kernel.shape == (12, 2)
    model.save(tmp_path / "m.keras")
    loaded, batch = keras.saving.load_model(tmp_path / "m.keras"), np.ones((1, 20, 24, 3), "float32")
    assert (loaded.class_names, loaded.companions) == (["a", "é"], model.companions)
    np.testing.assert_array_equal(array(loaded(batch)), array(model(batch)))


def test_layers_inside_a_frozen_layer_stay_frozen_in_a_copy_and_a_reload(tmp_path):
    frozen = kh.backbones.freeze(small_network(extra=[kh.layers.MaxoutMLP(4)]))
    kh.Classifier(kh.backbones.copy(frozen), 3).save(tmp_path / "m.keras")
    assert len(keras.saving.load_model(tmp_path / "m.keras").trainable_weights) == 2


def test_auto_on_a_transformers_tokens():
    images = keras.Input((8, 8, 3))
    x = kh.layers.PatchEmbedding(6, 4, name="patches")(images)
    for i in range(3):
        x = layers.Add(name=f"block{i}")([x, layers.MultiHeadAttention(2, 3)(x, x)])
    model = kh.Classifier(keras.Model(images, x), 3, companions="auto", fuse="auto")
    assert model.companions == model.fuse == ["patches", "block0", "block1"]
    assert model.embed(np.ones((2, 8, 8, 3), "float32")).shape == (2, 4 * 12)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: kh.Classifier(small_network(), 3, companions=["nope"]), "no layer called 'nope'.*conv1"),
        (lambda: kh.Classifier(small_network(), ["only"]), "two or more"),
        (lambda: kh.Classifier(small_network(), 3, companions="auto", companion_weight=[1]), "one for each"),
        (lambda: kh.Classifier(keras.Sequential([layers.Dense(3)]), 3), r"keras\.Input"),
        (lambda: kh.Classifier("ResNet50", 3), r"backbones\.load"),
        (lambda: kh.Classifier.from_model(small_network()), "ends in Dense"),
        (lambda: kh.Classifier.from_model(small_network(extra=[layers.Dense(3, "sigmoid")])), "ends in softmax"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make()
