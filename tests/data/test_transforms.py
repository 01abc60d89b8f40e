import numpy as np
import pytest

import keras_heads as kh
from keras_heads.data import Distortion
from keras_heads.data.passes import Passes


def square(side=28, half=8):
    image = np.zeros((1, side, side, 1), "uint8")
    image[:, side // 2 - half : side // 2 + half, side // 2 - half : side // 2 + half] = 255
    return image


@pytest.mark.parametrize("factor", [0.3, 0.65, 1, 1.5])
def test_rescale_keeps_the_centre_and_scales_the_area(factor):
    image = kh.data.rescale(square(), factor)[0, ..., 0].astype(float)
    assert image.sum() / 255 == pytest.approx((16 * factor) ** 2, rel=0.05)
    np.testing.assert_allclose((np.indices((28, 28)) * image).sum((1, 2)) / image.sum(), 13.5, atol=0.05)


def test_mnist_scale_draws_factors_from_its_range():
    data = kh.data.load((np.repeat(square(), 300, 0), np.arange(300) % 2), validation_split=0)
    scaled = kh.data.mnist_scale(data, counts=(200, 40, 60))
    factors = np.sqrt(scaled.splits["train"].images().sum((1, 2, 3)) / 255) / 16
    assert scaled.counts == {"train": 200, "validation": 40, "test": 60}
    assert (factors.min(), factors.mean(), factors.max()) == pytest.approx((0.3, 0.65, 1), abs=0.04)


def test_deslant_stands_a_stroke_upright():
    image = np.zeros((1, 28, 28, 1), "uint8")
    for row in range(6, 22):
        image[0, row, 20 - row // 2 : 23 - row // 2] = 255
    upright = kh.data.deslant(image)[0, 3:17, :, 0].astype(float)
    np.testing.assert_allclose((upright * np.arange(20)).sum(1) / upright.sum(1), 9.5, atol=0.4)


def test_pad_crop_and_flip_gives_exactly_the_crops():
    image = np.random.default_rng(0).uniform(1, 255, (8, 8, 1)).astype("float32")
    distorted = Distortion(shift=1 / 8, flip=True, whole_pixels=True)(np.repeat(image[None], 300, 0), (0, 0)).numpy()
    padded = np.pad(image, ((1, 1), (1, 1), (0, 0)))
    crops = {padded[y : y + 8, x : x + 8][:, ::way].tobytes() for y in range(3) for x in range(3) for way in (1, -1)}
    assert {result.tobytes() for result in distorted} == crops


def test_affine_distortions_have_their_stated_size():
    batch = np.repeat(square(40).astype("float32"), 100, 0)
    areas = {
        name: Distortion(**{name: 0.3})(batch, (0, 0)).numpy().sum((1, 2, 3)) / batch[0].sum()
        for name in ("scale", "squeeze", "shear")
    }
    assert (areas["scale"].min(), areas["scale"].max()) == pytest.approx((1.3**-2, 1.3**2), rel=0.1)
    np.testing.assert_allclose([areas["squeeze"], areas["shear"]], 1, atol=0.06)


def test_passes_are_the_same_with_and_without_tf_data(digits):
    split = kh.data.load(digits, validation_split=0).subset(70).splits["train"]
    passes = Passes(split, 32, 5, Distortion(rotation=20), range(3, 5))
    direct = [passes[i] for i in range(len(passes))]
    assert [len(labels) for _, labels in direct] == [32, 32, 6] * 2
    assert direct[0][1].tolist() != direct[3][1].tolist()
    assert sorted(np.concatenate([labels for _, labels in direct[:3]])) == sorted(split.labels)
    for ours, theirs in zip(direct, passes.dataset(), strict=True):
        np.testing.assert_allclose(ours[0], theirs[0])
        np.testing.assert_array_equal(ours[1], theirs[1])
