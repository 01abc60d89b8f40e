import sys

import numpy as np
import pytest
from helpers import small_network
from tqdm import tqdm

import keras_heads as kh
from keras_heads import progress
from keras_heads.training.intervals import paired_interval


def test_the_interval_covers_the_truth_when_both_seeds_and_images_vary():
    rng = np.random.default_rng(0)
    for seed_spread, image_spread in ((0.0, 0.3), (0.05, 0.0), (0.03, 0.3)):
        draws = (
            rng.normal(0, seed_spread, (3, 1)) + rng.normal(0, image_spread, 200) + rng.normal(0, 0.1, (3, 200))
            for _ in range(300)
        )
        assert 0.89 <= np.mean([low < 0 < high for low, high in map(paired_interval, draws)]) <= 0.99


def test_one_lucky_image_is_no_clear_difference():
    wrong = np.zeros((3, 300), bool)
    wrong[:, 0] = True
    comparison = kh.training.Comparison({"softmax": wrong, "<b>": ~wrong & wrong}, {"softmax": 1, "<b>": 1}, "test")
    assert comparison.rows[1]["verdict"] == "no clear difference"
    assert "<b>" not in comparison._repr_html_()


def test_compare_pairs_its_seeds(digits):
    recipes = {
        "the same": {"loss": "noisy-softmax", "loss_options": {"alpha": 0}},
        "untrained": {"learning_rate": 1e-7},
    }
    comparison = kh.compare(
        digits, recipes, seeds=2, backbone=small_network(), strategy="scratch", epochs=2, learning_rate=0.02
    )
    baseline, same, untrained = comparison.rows
    assert same["errors"] == baseline["errors"]
    assert [row["verdict"] for row in (same, untrained)] == ["no clear difference", "worse"]
    assert "no clear difference" in str(comparison)
    assert "untrained" in comparison.plot().svg()


def test_an_unknown_recipe():
    with pytest.raises(ValueError, match=r"'nope'.*companions"):
        kh.compare("digits", ["arcface+nope"])


def test_a_notebooks_bar_counts_the_trainings(digits, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ipykernel", sys.modules.get("ipykernel", sys))
    monkeypatch.setattr(progress, "tqdm", lambda *args, **options: tqdm(*args, **options | {"delay": 0}))
    kh.compare(digits, ["noisy-softmax"], seeds=1, epochs=1)
    shown = capsys.readouterr().out
    assert "Training 1 of 2" in shown
    assert "Training 2 of 2" in shown
    assert "\n" not in shown
