import keras
import keras_tuner
import numpy as np
import pytest
from helpers import small_network

import keras_heads as kh
from keras_heads.training.cache import FeatureCache
from keras_heads.tuning import HyperClassifier

TUNERS = {
    "RandomSearch": {"max_trials": 3},
    "BayesianOptimization": {"max_trials": 3, "num_initial_points": 2},
    "Hyperband": {"max_epochs": 2, "factor": 2},
    "GridSearch": {"max_trials": 2},
}


def tuner_for(hypermodel, folder, kind="RandomSearch", **options):
    options = {**TUNERS[kind], **options}
    return getattr(keras_tuner, kind)(hypermodel, "val_accuracy", seed=1, directory=folder, project_name="p", **options)


def check(tuner, x, y):
    assert {trial.status for trial in tuner.oracle.trials.values()} == {"COMPLETED"}
    [best], [model] = tuner.oracle.get_best_trials(), tuner.get_best_models()
    assert (model.predict(x, verbose=0).argmax(1) == y).mean() == pytest.approx(best.score)
    return best.score


@pytest.mark.parametrize("kind", TUNERS)
def test_every_stock_tuner(kind, digits, tmp_path):
    x, y = digits
    backbone = small_network()
    before = backbone.get_weights()
    space = (
        {}
        if kind == "RandomSearch"
        else {"scales": None, "loss": ["radius-margin", "noisy-softmax"], "freeze": [0, 1, "all"]}
    )
    tuner = tuner_for(HyperClassifier(backbone, 10, **space), tmp_path, kind)
    callbacks = [keras.callbacks.EarlyStopping()]
    tuner.search(x[:200], y[:200], epochs=1, validation_data=(x[500:], y[500:]), callbacks=callbacks, verbose=0)
    check(tuner, x[500:], y[500:])
    assert all(map(np.array_equal, before, backbone.get_weights(), strict=True))


def test_trials_on_a_frozen_backbone_share_its_features(digits, tmp_path, monkeypatch):
    computed, compute = [], FeatureCache._compute
    monkeypatch.setattr(FeatureCache, "_compute", lambda *args: computed.append(1) or compute(*args))
    data = kh.data.load(digits)
    frozen = kh.backbones.freeze(small_network())
    tuner = tuner_for(
        HyperClassifier(frozen, data.class_names, regularization=1.0, alpha=0.1), tmp_path, "GridSearch", max_trials=6
    )
    tuner.search(data.train, validation_data=data.validation, epochs=1, verbose=0)
    assert len({trial.hyperparameters["loss"] for trial in tuner.oracle.trials.values()}) == 6
    assert check(tuner, data.validation, data.splits["validation"].labels) > 0.93
    assert len(computed) == 2


def test_choices_are_conditional_and_can_be_fixed(tmp_path):
    hypermodel = HyperClassifier(
        small_network(), 10, loss=["softmax", "noisy-softmax"], alpha=0.7, scales=(0.5, 1), companions=["conv1"]
    )
    hp = keras_tuner.HyperParameters()
    model = hypermodel.build(hp)
    assert "alpha" not in hp.values
    assert (model.companions, model.get_layer("conv1").scales) == (["conv1"], (0.5, 1))
    hp = keras_tuner.HyperParameters()
    hp.Fixed("loss", "noisy-softmax")
    assert HyperClassifier(small_network(), 10, loss="NoisySoftmax", alpha=0.7).build(hp).loss.alpha == 0.7


def test_a_folder_is_not_reused_for_another_search(digits, tmp_path):
    frozen, data = kh.backbones.freeze(small_network()), kh.data.load(digits)
    first = HyperClassifier(frozen, 10, loss="softmax")
    tuner_for(first, tmp_path, max_trials=1).search(*digits, validation_split=0.2, verbose=0)
    with pytest.raises(ValueError, match="another space"):
        tuner_for(HyperClassifier(frozen, 10, loss="arcface"), tmp_path, max_trials=1).get_best_models()
    assert first.project_name(data) != first.project_name(data.subset(100))
