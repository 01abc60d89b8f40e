import pytest

import keras_heads as kh


@pytest.mark.parametrize("choices", [{"augment": "affine", "companions": "auto"}, {"loss": "radius-margin"}])
def test_train_needs_no_particular_backend(choices, digits):
    trained = kh.train(digits, epochs=5, **choices)
    assert len(trained.history) == 5
    assert trained.mistakes("validation").mean() < 0.15
