import keras
import numpy as np
import pytest
from helpers import array, small_network, start

import keras_heads as kh
from keras_heads.backbones.applications import catalogue, normalization
from keras_heads.backbones.networks import NETWORKS


def pixels(*shape):
    return np.random.default_rng(0).uniform(0, 255, shape).astype("float32")


def test_every_application_gets_its_familys_preprocessing():
    x, known = pixels(1, 4, 4, 3), catalogue()
    assert set(known) == {name for name in dir(keras.applications) if name[0].isupper()}
    for _, preprocess in known.values():
        np.testing.assert_allclose(array(normalization(preprocess)(x)), preprocess(x.copy()), atol=1e-4)


@pytest.mark.parametrize("name", ["VGG16", "MobileNet", "MobileNetV3Small", "EfficientNetB0", "ConvNeXtTiny"])
def test_an_application_equals_keras_own_and_takes_every_method(name):
    constructor, preprocess = catalogue()[name]
    keras.utils.set_random_seed(0)
    theirs = constructor(include_top=False, weights=None, input_shape=(32, 32, 3))
    keras.utils.set_random_seed(0)
    ours = kh.backbones.load(name, (32, 32, 3), weights=None)
    x = pixels(2, 32, 32, 3)
    # Batch statistics keep a random network's output far from zero.
    training = name not in ("ConvNeXtTiny", "EfficientNetB0")
    expected = array(theirs(preprocess(x.copy()), training=training))
    assert np.abs(expected).max() > (1e-3 if training else 0)
    np.testing.assert_allclose(array(ours(x, training=training)), expected, atol=2e-2 * np.abs(expected).max())
    model = kh.Classifier(kh.backbones.multiscale(ours, layers=1), 3, companions="auto", fuse="auto")
    assert min(len(model.companions), len(model.fuse)) >= 3
    assert np.isfinite(array(model(x))).all()


OTHER_FAMILIES = ["DenseNet121", "EfficientNetV2B0", "InceptionResNetV2", "InceptionV3", "MobileNetV2"]
OTHER_FAMILIES += ["NASNetMobile", "ResNet50", "ResNet50V2", "VGG19", "Xception"]


@pytest.mark.parametrize("name", OTHER_FAMILIES)
def test_every_other_family_builds_behind_its_preprocessing(name):
    backbone, x = kh.backbones.load(name, (75, 75, 3), weights=None), pixels(1, 75, 75, 3)
    np.testing.assert_allclose(array(backbone.layers[1](x)), catalogue()[name][1](x.copy()), atol=1e-4)
    assert np.isfinite(array(backbone(x))).all()


@pytest.mark.parametrize("name", NETWORKS)
def test_a_papers_network_works_at_another_size(name):
    model = kh.Classifier(kh.backbones.load(name, (21, 36, 3)), 4, companions="auto")
    features = array(model.backbone(pixels(2, 21, 36, 3)))
    assert features.ndim == 2
    assert np.abs(features[0] - features[1]).max() > 0


def test_lenet5_has_the_published_weights():
    counts = {layer.name: layer.count_params() for layer in kh.backbones.load("lenet5").layers if layer.weights}
    assert counts == {"c1": 156, "s2": 12, "c3": 1516, "s4": 32, "c5": 48120, "f6": 10164}


@pytest.mark.parametrize(("own", "given"), [(3, 1), (1, 3)])
def test_a_saved_classifier_gives_its_backbone_for_other_images(own, given, tmp_path):
    network = small_network((8, 8, own))
    kh.Classifier(network, 3).save(tmp_path / "m.keras")
    loaded = kh.backbones.load(tmp_path / "m.keras", (16, 16, given))
    kh.Classifier(loaded, 2).save(tmp_path / "again.keras")
    loaded = kh.backbones.load(tmp_path / "again.keras")
    expected = array(network(np.full((1, 8, 8, own), 90, "float32")))
    np.testing.assert_allclose(array(loaded(np.full((1, 16, 16, given), 90, "float32"))), expected, atol=1e-4)


def test_a_file_with_code_in_it_is_refused(tmp_path):
    small_network(extra=[keras.layers.Lambda(lambda x: x + 1)]).save(tmp_path / "m.keras")
    with pytest.raises(ValueError, match=r"safe_mode|unsafe"):
        kh.backbones.load(tmp_path / "m.keras")


def test_unknown_names():
    with pytest.raises(ValueError, match="use 'ResNet50'"):
        kh.backbones.load("ResNett50")
    with pytest.raises(FileNotFoundError, match=r"missing\.keras"):
        kh.backbones.load("missing.keras")


def test_a_transformer_preset_has_its_blocks_open_and_reloads_exactly(tmp_path):
    import keras_hub

    source = keras_hub.models.DINOV2Backbone(
        14, 3, 8, 2, 16, num_register_tokens=2, image_shape=(28, 28, 3), position_embedding_shape=(70, 70, 3)
    )
    source.save_to_preset(str(tmp_path / "dinov2"))
    backbone, x = kh.backbones.load(tmp_path / "dinov2", (28, 28, 3)), pixels(2, 28, 28, 3)
    normalised = ((x / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).astype("float32")
    np.testing.assert_allclose(array(backbone(x)), array(source({"images": normalised})), atol=1e-4)
    model = kh.Classifier(backbone, 2, fuse="auto")
    assert len(model.fuse) == 3
    model.set_weights([w + 0.01 * np.cos(np.arange(w.size)).reshape(w.shape) for w in model.get_weights()])
    model.save(tmp_path / "m.keras")
    np.testing.assert_array_equal(array(keras.saving.load_model(tmp_path / "m.keras")(x)), array(model(x)))


def test_a_vit_preset(tmp_path):
    import keras_hub

    source = keras_hub.models.ViTBackbone((16, 16, 3), 8, 2, 2, 8, 16)
    source.save_to_preset(str(tmp_path / "vit"))
    keras_hub.layers.ViTImageConverter(image_size=(16, 16), scale=1 / 127.5, offset=-1.0).save_to_preset(
        str(tmp_path / "vit")
    )
    kh.Classifier(kh.backbones.load(tmp_path / "vit"), 2, fuse="auto").save(tmp_path / "m.keras")
    x = pixels(2, 16, 16, 3)
    np.testing.assert_allclose(
        array(kh.backbones.load(tmp_path / "m.keras")(x)), array(source(x / 127.5 - 1)), atol=1e-4
    )


def test_a_transformers_checkpoint_gets_its_own_normalisation(tmp_path, monkeypatch):
    import keras_hub

    keras_hub.models.ViTBackbone((16, 16, 3), 8, 1, 2, 8, 16).save_to_preset(str(tmp_path))
    monkeypatch.setattr(keras_hub.layers.ImageConverter, "from_preset", lambda name: None)  # as for google/vit
    with pytest.raises(OSError, match="Could not download or read"):
        kh.backbones.load(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text('{"image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5]}')
    x = pixels(1, 2, 2, 3)
    np.testing.assert_allclose(array(kh.backbones.load(tmp_path).layers[1](x)), x / 127.5 - 1, atol=1e-6)


def test_without_a_network_the_default_backbone_is_an_error(tmp_path):
    np.savez(tmp_path / "d.npz", x=pixels(12, 40, 40, 3), y=np.arange(12) % 2)
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hf")}
    process = start("train", tmp_path / "d.npz", "--out", tmp_path / "run", env=offline)
    _, errors = process.communicate()
    assert process.returncode == 1
    assert "hf://facebook/dinov2-small" in errors.splitlines()[-1]
    assert len(errors.splitlines()) == 2, errors
    assert not (tmp_path / "run").exists()


@pytest.mark.download
def test_the_default_backbone_from_hugging_face():
    from sklearn.datasets import load_sample_images

    rng = np.random.default_rng(0)
    corners = rng.integers(0, 200, (12, 2))
    x = np.stack([photo[a : a + 200, b : b + 200] for photo in load_sample_images().images for a, b in corners])
    trained = kh.train((x, np.repeat(["temple", "flower"], 12)), image_size=70)
    assert trained.recipe.backbone == "hf://facebook/dinov2-small"
    assert trained.scores["validation"]["accuracy"] == 1
