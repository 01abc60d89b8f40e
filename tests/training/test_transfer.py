import os

import keras
import numpy as np
import pytest
from helpers import array, small_network

import keras_heads as kh
from keras_heads.classifier.network import CACHED
from keras_heads.data import store
from keras_heads.training import cache, head_solving
from keras_heads.training.cache import FeatureCache
from keras_heads.training.cutting import cut_at_frozen_end


@pytest.fixture(scope="module")
def data(digits):
    return kh.data.load(digits)


def train(data, **choices):
    keras.utils.set_random_seed(0)
    return kh.train(data, backbone=small_network(), **choices)


@pytest.mark.parametrize("loss", ["softmax", "radius-margin", "arcface"])
def test_the_solved_head_is_an_ordinary_calibrated_classifier(loss, data, tmp_path):
    trained = train(data, loss=loss)
    assert (trained.recipe.strategy, trained.model.fuse) == ("head", ["pool"])
    assert bool(trained.history) == (loss == "arcface")
    trained.model.save(tmp_path / "m.keras")
    predicted = keras.saving.load_model(tmp_path / "m.keras").predict(data.validation, verbose=0)
    np.testing.assert_allclose(predicted, trained.probabilities("validation"), atol=1e-4)
    assert trained.scores["validation"]["accuracy"] > 0.93
    assert predicted.max(1).mean() == pytest.approx(trained.scores["validation"]["accuracy"], abs=0.04)


def test_fine_tuning_is_kept_only_if_it_is_better(data):
    solved, ruined = train(data), train(data, strategy="finetune", epochs=1, learning_rate=3.0)
    assert (len(ruined.history), ruined.best_epoch) == (1, 0)
    np.testing.assert_allclose(
        ruined.model.predict(data.validation, verbose=0), solved.probabilities("validation"), atol=1e-4
    )


def test_freezing_leaves_the_first_layers_and_the_users_model(data):
    narrow = keras.Sequential([*small_network().layers[:3], keras.layers.Conv2D(3, 3, name="conv2")])
    narrow.build((None, 8, 8, 1))
    before = narrow.get_weights()
    trained = kh.train(data, backbone=narrow, freeze=1, fuse=(), epochs=4, learning_rate=0.02, loss="radius-margin")
    assert trained.best_epoch > 0
    assert [np.array_equal(a, b) for a, b in zip(before, trained.model.get_weights(), strict=False)] == [
        True,
        True,
        False,
        False,
    ]
    assert all(map(np.array_equal, before, narrow.get_weights(), strict=True))
    assert narrow.trainable_weights


def test_the_rest_after_a_cut_computes_the_whole(digits):
    backbone = kh.backbones.freeze(kh.backbones.load("convnet", (8, 8, 1)), 2)
    model = kh.Classifier(backbone, 10, fuse="auto", companions=["conv3_relu"])
    rows = cut_at_frozen_end(model, 100).frozen(digits[0][:4])
    assert rows.shape[1] == 4 * 4 * 32 + 32
    np.testing.assert_allclose(array(model({CACHED: rows})), array(model(digits[0][:4])), atol=1e-6)
    assert cut_at_frozen_end(model, 10**9) is None


def test_data_beyond_the_budgets_still_trains(data, monkeypatch):
    monkeypatch.setattr(store, "MEMORY_BUDGET", 1000)
    monkeypatch.setattr(head_solving, "MOST_VALUES", 264 * 150)
    trained = train(data)
    assert len(trained.history) == 5
    assert trained.scores["validation"]["accuracy"] > 0.9


def test_a_nan_loss_is_an_error(data):
    with pytest.raises(ValueError, match="lower the learning rate"):
        train(data, strategy="scratch", epochs=1, learning_rate=1e30)


def test_the_same_seed_gives_the_same_model_and_test_labels_steer_nothing(digits):
    x, y = digits
    weights = [
        kh.train(
            {"x_train": x[:200], "y_train": y[:200], "x_test": x[200:], "y_test": labels},
            epochs=1,
            seed=seed,
            augment="affine",
        ).model.get_weights()
        for labels, seed in ((y[200:], 0), (y[:199:-1], 0), (y[200:], 1))
    ]
    assert all(map(np.array_equal, weights[0], weights[1], strict=True))
    assert not np.array_equal(weights[0][0], weights[2][0])


def test_defaults_follow_the_images():
    rng = np.random.default_rng(0)
    grey, colour = (
        kh.Recipe().resolved(kh.data.load((rng.random(s), np.arange(8) % 2))) for s in [(8, 28, 28), (8, 64, 64, 3)]
    )
    assert (grey.backbone, grey.strategy, grey.augment) == ("convnet", "scratch", "affine")
    assert (colour.backbone, colour.strategy, colour.fuse) == ("hf://facebook/dinov2-small", "head", "auto")


class Power(keras.Layer):
    exponent = 1

    def call(self, x):
        return x**self.exponent


def test_the_cache_is_used_and_is_never_stale(data, monkeypatch):
    computed = []
    compute = FeatureCache._compute
    monkeypatch.setattr(FeatureCache, "_compute", lambda *args: computed.append(1) or compute(*args))
    model, split = small_network(extra=[Power()]), data.splits["validation"]

    def recomputes(split=split):
        computed.clear()
        features = FeatureCache(model)(split).images()
        np.testing.assert_allclose(features, array(model(split.images().astype("float32"))), atol=1e-5)
        return bool(computed)

    assert (recomputes(), recomputes()) == (True, False)
    [entry] = cache.folder().iterdir()
    entry.write_bytes(entry.read_bytes()[:-4] + os.urandom(4))
    assert (recomputes(), recomputes()) == (True, False)
    model.get_layer("conv2").bias.assign(np.ones(16))
    assert recomputes()
    model.get_layer("scale").scale = 1 / 200
    assert recomputes()
    monkeypatch.setattr(Power, "exponent", 2)
    assert recomputes()
    assert recomputes(split.map(lambda images: images[:, ::-1]))
    monkeypatch.setenv("KERAS_HEADS_CACHE", str(entry / "not a folder"))
    assert (recomputes(), recomputes()) == (True, True)


def test_runs_can_share_a_cache(data):
    from concurrent.futures import ThreadPoolExecutor

    model, split = small_network(), data.splits["train"]
    caches = [FeatureCache(model) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda each: each(split).images(), caches))
    assert all(np.array_equal(results[0], result) for result in results)
    assert len(list(cache.folder().iterdir())) == 1
