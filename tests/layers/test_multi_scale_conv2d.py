import itertools
import math

import keras
import numpy as np
import pytest
from helpers import array, gradient, needs_tensorflow, slope
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_heads.layers import MultiScaleConv2D
from keras_heads.layers.scaling import choice, device

METHODS = ["folded", "resized", "derived", "shared", "patched", "tiled"]


def sample(x, positions, axis, nearest):
    """Interpolate along an axis, with zeros outside."""
    rows = []
    for p in positions:
        below, share = math.floor(p), p - math.floor(p)
        if nearest:
            share = 0.5 if abs(share - 0.5) < 1e-3 else round(share)
        pair = [x.take(i, axis) if 0 <= i < x.shape[axis] else 0 * x.take(0, axis) for i in (below, below + 1)]
        rows.append((1 - share) * pair[0] + share * pair[1])
    return np.stack(rows, axis)


def reference(layer, x, kernel, bias):
    """Resize, convolve, resize back, take the maximum: slowly, in float64."""
    nearest, best = layer.interpolation == "nearest", None
    for scale in sorted(layer.scales, reverse=True):
        image, backs, masks, counts = x.astype("float64"), [], [], []
        for axis, size, stride, dilation in zip(
            (1, 2), layer.kernel_size, layer.strides, layer.dilation_rate, strict=True
        ):
            n, span, same = x.shape[axis], (size - 1) * dilation, layer.padding == "same"
            outputs = math.ceil(n / stride) if same else (n - span - 1) // stride + 1
            before = max((outputs - 1) * stride + span + 1 - n, 0) // 2 if same else 0
            m = max(int(n * scale + 0.501), 1)
            centres = np.arange(outputs) * stride + span / 2 - before
            starts = (centres - (n - 1) / 2) * scale + (m - 1) / 2 - span / 2
            masks.append(same | ((starts > -0.501) & (starts < m - span - 0.499) & (m > span)))
            starts = starts if same else np.clip(starts, 0, max(m - span - 1, 0))
            first = math.floor(starts[0] + 1e-3)
            counts.append(math.ceil((starts[-1] - first) / stride - 1e-3) + 1)
            backs.append(np.clip((starts - first) / stride, 0, counts[-1] - 1))
            sources = (first + np.arange((counts[-1] - 1) * stride + span + 1) - (m - 1) / 2) / scale + (n - 1) / 2
            image = sample(image, sources if same else np.clip(sources, 0, n - 1), axis, nearest)
        y = np.zeros((len(x), *counts, layer.filters))
        (sy, sx), (dy, dx), c = layer.strides, layer.dilation_rate, kernel.shape[2]
        for i, j, f in itertools.product(*map(range, (*layer.kernel_size, layer.filters))):
            g = f // (layer.filters // layer.groups)
            window = image[:, i * dy :: sy, j * dx :: sx, g * c : (g + 1) * c][:, : counts[0], : counts[1]]
            y[..., f] += window @ kernel[i, j, :, f]
        y = sample(sample(y + bias, backs[0], 1, nearest), backs[1], 2, nearest)
        y = {"relu": np.maximum(y, 0), "silu": y / (1 + np.exp(-y)), "linear": y}[layer.activation.__name__]
        best = y if best is None else np.where(np.outer(*masks)[..., None], np.maximum(best, y), best)
    return best


def built(shape, *args, **options):
    rng = np.random.default_rng(0)
    layer = MultiScaleConv2D(*args, **options)
    layer.build(shape)
    layer.bias.assign(rng.normal(size=layer.filters))
    return layer, rng.normal(size=shape).astype("float32"), array(layer.kernel), array(layer.bias)


def force(monkeypatch, method):
    def methods(scales, kernel, groups, rising, adjacent, training):
        possible = [{"derived": r.stencil and c.stencil, "tiled": adjacent}.get(method, True) for r, c in scales]
        return [method if can else "resized" for can in possible]

    monkeypatch.setattr(choice, "methods", methods)


@settings(max_examples=20)
@given(
    sides=st.tuples(st.integers(7, 15), st.integers(7, 15)),
    kernel=st.tuples(st.integers(1, 4), st.integers(1, 4)),
    step=st.sampled_from([{}, {"strides": 2}, {"strides": (1, 3)}, {"dilation_rate": 2}, {"groups": 2}]),
    scales=st.lists(st.sampled_from([0.3, 0.5, 0.8, 1, 1.5, 2**0.5, 2, 3]), min_size=1, max_size=3, unique=True),
    padding=st.sampled_from(["same", "valid"]),
    interpolation=st.sampled_from(["bilinear", "nearest"]),
    activation=st.sampled_from([None, "relu", "silu"]),
)
def test_equals_the_reference(sides, kernel, step, scales, padding, interpolation, activation):
    options = {"padding": padding, "interpolation": interpolation, "activation": activation}
    layer, x, weights, bias = built((2, *sides, 2), 4, kernel, scales, **step, **options)
    expected = reference(layer, x, weights, bias)
    assert layer.compute_output_shape(x.shape) == expected.shape
    for training in (False, True):
        np.testing.assert_allclose(array(layer(x, training=training)), expected, atol=1e-4)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("shape", "padding", "strides", "accelerated"),
    [((1, 9, 10, 2), "valid", 1, False), ((1, 70, 9, 8), "same", 2, False), ((1, 8, 45, 2), "same", 1, True)],
)
def test_each_method_has_the_references_values_and_gradients(monkeypatch, method, shape, padding, strides, accelerated):
    force(monkeypatch, method)
    monkeypatch.setattr(device, "accelerated", lambda: accelerated)
    layer, x, kernel, bias = built(shape, 3, 3, (0.5, 1, 1.3, 2), padding=padding, strides=strides)
    expected = reference(layer, x, kernel, bias)
    np.testing.assert_allclose(array(layer(x)), expected, atol=1e-4)
    rng = np.random.default_rng(1)
    upstream = rng.normal(size=expected.shape).astype("float32")

    def total(x, kernel):
        return keras.ops.sum(
            keras.ops.multiply(layer.stateless_call([kernel, bias], [], x, training=True)[0], upstream)
        )

    for i, found in enumerate(gradient(total, x, kernel)):
        direction = rng.normal(size=found.shape)
        numeric = slope(lambda *v: (reference(layer, *v, bias) * upstream).sum(), (x, kernel), i, direction, 1e-7)
        assert (found * direction).sum() == pytest.approx(numeric, rel=2e-3)


@pytest.mark.parametrize("options", [{"groups": 2, "padding": "same"}, {"dilation_rate": (1, 2)}])
@pytest.mark.parametrize(("method", "accelerated"), [("shared", False), ("patched", False), ("resized", True)])
def test_groups_and_dilation_in_several_parts(monkeypatch, method, accelerated, options):
    force(monkeypatch, method)
    monkeypatch.setattr(device, "accelerated", lambda: accelerated)
    layer, x, kernel, bias = built((3, 9, 11, 4), 38, (2, 3), (0.6, 1, 1.5), **options)
    np.testing.assert_allclose(array(layer(x)), reference(layer, x, kernel, bias), atol=1e-4)


@pytest.mark.parametrize(("size", "options"), [((4, 2), {"groups": 2}), (5, {"padding": "same"})])
def test_tiles_of_other_sizes(monkeypatch, size, options):
    force(monkeypatch, "tiled")
    layer, x, kernel, bias = built((2, 47, 11, 4), 6, size, (0.6, 1, 1.5), **options)
    np.testing.assert_allclose(array(layer(x)), reference(layer, x, kernel, bias), atol=1e-4)


def chosen(monkeypatch, shape, *args, accelerated=False, training=True, **options):
    """The methods that the layer picks, without running them."""
    monkeypatch.setattr(device, "accelerated", lambda: accelerated)
    with monkeypatch.context() as patch, pytest.raises(LookupError) as caught:
        methods = choice.methods

        def report(*arguments):
            raise LookupError(*methods(*arguments))

        patch.setattr(choice, "methods", report)
        layer = MultiScaleConv2D(*args, padding="same", **options)
        layer.build(shape)
        type(layer).call(layer, keras.ops.zeros(shape), training=training)
    return set(caught.value.args)


def test_tiles_are_used_only_where_their_rounding_is_harmless(monkeypatch):
    layer = ((1, 100, 100, 128), 128, 3, (0.8, 1, 1.25))
    assert "tiled" in chosen(monkeypatch, *layer)
    for case in ({"training": False}, {"dtype": "mixed_bfloat16"}, {"accelerated": True}, {"dilation_rate": 2}):
        assert "tiled" not in chosen(monkeypatch, *layer, **case)


def test_the_method_depends_on_the_device(monkeypatch):
    layer = ((1, 16, 16, 64), 64, 3)
    assert chosen(monkeypatch, *layer) == {"shared"} != chosen(monkeypatch, *layer, accelerated=True)


@pytest.mark.parametrize("options", [{}, {"padding": "same", "strides": 2}, {"dilation_rate": 2, "activation": "relu"}])
def test_one_scale_is_conv2d(options):
    layer, x, *weights = built((2, 11, 12, 3), 5, 3, (1,), **options)
    plain = keras.layers.Conv2D(5, 3, **options)
    plain.build(x.shape)
    plain.set_weights(weights)
    np.testing.assert_array_equal(array(layer(x)), array(plain(x)))
    np.testing.assert_allclose(reference(layer, x, *weights), array(plain(x)), atol=1e-5)


@pytest.mark.parametrize("scale", [0.5, 0.63, 0.8, 1.26, 2])
@pytest.mark.parametrize(("size", "padding", "strides"), [(3, "same", 1), (4, "valid", 1), (3, "same", 2)])
def test_responses_line_up_to_a_quarter_of_a_pixel(scale, size, padding, strides):
    rows, columns = np.indices((41, 44))
    blob = np.exp(-((rows - 17.3) ** 2 + (columns - 25.1) ** 2) / 18)[None, ..., None].astype("float32")

    def centre(scale):
        layer = MultiScaleConv2D(1, size, (scale,), padding=padding, strides=strides, kernel_initializer="ones")
        y = array(layer(blob))[0, ..., 0]
        return strides * (np.indices(y.shape) * y).sum(axis=(1, 2)) / y.sum()

    np.testing.assert_allclose(centre(scale), centre(1), atol=0.25)


@pytest.mark.parametrize("padding", ["same", "valid"])
def test_unknown_sizes_give_the_same(padding):
    layer, x, kernel, bias = built((2, 13, 10, 2), 3, 3, (0.6, 1, 2), padding=padding, strides=2)
    model = keras.Sequential([keras.Input((None, None, 2)), layer])
    function = model
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        function = tf.function(model, input_signature=[tf.TensorSpec((None, None, None, 2))])
    for images in (x, x[:, :7]):
        np.testing.assert_allclose(array(function(images)), reference(layer, images, kernel, bias), atol=1e-4)


def test_channels_first():
    layer, x, kernel, bias = built((2, 3, 9, 9), 4, 3, data_format="channels_first")
    expected = reference(layer, x.transpose(0, 2, 3, 1), kernel, bias)
    np.testing.assert_allclose(array(layer(x)).transpose(0, 2, 3, 1), expected, atol=1e-4)


def test_tied_scales_share_one_gradient():
    layer = MultiScaleConv2D(1, 1, (0.5, 1, 2), kernel_initializer="ones", use_bias=False)
    [found] = gradient(lambda x: keras.ops.sum(layer(x, training=True)), np.zeros((1, 8, 8, 1)))
    assert found.sum() == pytest.approx(64)


@needs_tensorflow
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("accelerated", [False, True])
def test_compiles_under_xla(monkeypatch, method, accelerated):
    import tensorflow as tf

    force(monkeypatch, method)
    monkeypatch.setattr(device, "accelerated", lambda: accelerated)
    layer, x, *_ = built((2, 8, 8, 4), 8, 3, groups=2 if accelerated and method != "folded" else 1)

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.nn.l2_loss(layer(x, training=True))
        return tape.gradient(loss, layer.kernel)

    np.testing.assert_allclose(tf.function(step, jit_compile=True)(x), step(x), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("options", [{"scales": ()}, {"scales": (0, 1)}, {"scales": 2}, {"interpolation": "cubic"}])
def test_bad_arguments(options):
    with pytest.raises(ValueError, match="Received"):
        MultiScaleConv2D(4, 3, **options)
