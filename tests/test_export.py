import io

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import photo_folder, small_network
from PIL import Image
from sklearn.datasets import load_sample_images

import keras_heads as kh
from keras_heads.export import run_file


@pytest.mark.parametrize("loss", [kh.losses.NoisySoftmax, kh.losses.CenterLoss, kh.losses.ArcFace])
def test_the_saved_model_is_predict_and_nothing_else(loss, digits, tmp_path):
    x, y = digits[0][:64], digits[1][:64]
    noisy = [keras.Input((8, 8, 1)), keras.layers.RandomFlip(), small_network(), keras.layers.Dropout(0.5)]
    model = kh.Classifier(
        kh.backbones.multiscale(keras.Sequential(noisy), (0.7, 1)), 10, companions="auto", fuse="auto"
    )
    model.compile("adam", loss())
    model.fit(x, y, verbose=0)
    model.calibrate(x, y)
    model.export(tmp_path)
    loaded = tf.saved_model.load(tmp_path)
    for batch in (x[:1], x):
        np.testing.assert_allclose(loaded.serve(batch), model.predict(batch, verbose=0), atol=1e-5)
    np.testing.assert_allclose(loaded.embed(x), model.embed(x), atol=1e-5)
    stored = [
        tuple(shape)
        for name, shape in tf.train.list_variables(str(tmp_path / "variables/variables"))
        if "VALUE" in name
    ]
    assert sorted(stored) == sorted(tuple(w.shape) for w in model.network.embedder.weights)


def test_a_signature_fixes_the_size_of_a_model_that_takes_any(tmp_path):
    model = kh.Classifier(keras.Sequential([keras.Input((None, None, 3)), kh.layers.MultiScaleConv2D(4, 3)]), 3)
    x = np.random.default_rng(0).random((2, 9, 12, 3), "float32")
    model.export(tmp_path / "any")
    model.export(tmp_path / "fixed", input_signature=[tf.TensorSpec((None, 9, 12, 3))])
    for name in ("any", "fixed"):
        loaded = tf.saved_model.load(tmp_path / name)
        np.testing.assert_allclose(loaded.serve(x), model(x), atol=1e-5)
        assert hasattr(loaded, "classify") == (name == "fixed")


def test_an_export_is_the_same_on_a_machine_with_a_gpu(tmp_path, monkeypatch):
    layer = kh.layers.MultiScaleConv2D(64, 3)
    model = kh.Classifier(keras.Sequential([keras.Input((16, 16, 64)), layer]), 3)

    def sizes(folder):
        model.export(folder)
        exported = tf.saved_model.load(folder).serve.concrete_functions[0].graph.as_graph_def()
        traced = tf.function(lambda x: layer(x)).get_concrete_function(tf.TensorSpec((None, 16, 16, 64))).graph
        return sum(len(function.node_def) for function in exported.library.function), len(traced.get_operations())

    without = sizes(tmp_path / "cpu")
    monkeypatch.setattr(keras.distribution, "list_devices", lambda: ["gpu:0"])
    exported, traced = sizes(tmp_path / "gpu")
    assert exported == without[0]
    assert traced != without[1]


def test_mixed_precision_exports_float32(digits, tmp_path):
    keras.config.set_dtype_policy("mixed_bfloat16")
    model = kh.Classifier(small_network(), 1)
    model.export(tmp_path)
    loaded = tf.saved_model.load(tmp_path)
    assert loaded.serve(digits[0][:2]).dtype == loaded.embed(digits[0][:2]).dtype == tf.float32


def test_encoded_files_agree_with_predict(tmp_path):
    run = kh.run(photo_folder(tmp_path / "photos", ["é", "猫", "c"]), tmp_path / "run", backbone="convnet", epochs=8)
    files = []
    for i, photo in enumerate(load_sample_images().images):
        for kind, mode in (("JPEG", "RGB"), ("JPEG", "L"), ("PNG", "RGBA"), ("BMP", "RGB"), ("GIF", "P")):
            files.append(tmp_path / f"{i}{mode}.{kind}")
            Image.fromarray(photo[: 200 + 100 * i]).convert(mode).save(files[-1], kind)
    loaded = tf.saved_model.load(run.folder / "saved_model")
    served = loaded.signatures["classify"](files=tf.constant([file.read_bytes() for file in files]))
    expected = list(run.predict(files))
    assert [label.decode() for label in served["label"].numpy()] == [p.label for p in expected]
    np.testing.assert_allclose(served["probabilities"].numpy().max(1), [p.probability for p in expected], atol=0.02)
    with pytest.raises(tf.errors.InvalidArgumentError):
        Image.new("RGB", (8, 8)).save(tiff := io.BytesIO(), "TIFF")
        loaded.classify([tiff.getvalue()])


@pytest.mark.parametrize("byte_order", "<>")
def test_encoded_photos_are_turned_upright(byte_order, tmp_path):
    model = kh.Classifier(
        keras.Sequential([keras.Input((3, 3, 3)), keras.layers.Rescaling(1 / 255), keras.layers.Flatten()]), 5
    )
    model.export(tmp_path / "model")
    files = [tmp_path / f"{orientation}.jpg" for orientation in range(10)]
    for orientation, file in enumerate(files):
        exif = Image.Exif()
        exif.endian = byte_order
        exif.update({0x010F: "a camera", 0x0112: orientation})
        Image.fromarray(load_sample_images().images[0][:420, :630]).save(file, exif=exif)
    files.append(tmp_path / "broken.jpg")
    Image.open(files[1]).save(files[-1], exif=b"Exif\0\0MM\0*\xff\xff\xff\xff")
    served = tf.saved_model.load(tmp_path / "model").classify([file.read_bytes() for file in files])["probabilities"]
    expected = model.predict(np.stack(list(kh.data.read_images(files, (3, 3, 3)))), verbose=0)
    assert len(np.unique(expected.round(2), axis=0)) == 8
    np.testing.assert_allclose(served, expected, atol=0.005)


@pytest.fixture(scope="module")
def multi_scale_run(digits, tmp_path_factory):
    keras.utils.set_random_seed(0)
    layers = [kh.layers.MultiScaleConv2D(24, 3, (0.6, 1, 2), activation="relu") for _ in range(2)]
    backbone = keras.Sequential(
        [keras.Input((8, 8, 1)), keras.layers.Rescaling(1 / 255), *layers, keras.layers.Flatten()]
    )
    return kh.run(digits, tmp_path_factory.mktemp("run"), backbone=backbone)


@pytest.mark.parametrize(("format", "name"), [("litert", "model.tflite"), ("onnx", "model.onnx")])
def test_other_runtimes_equal_predict(format, name, multi_scale_run, digits):
    multi_scale_run.export(format)
    found = run_file(multi_scale_run.folder / name, format, digits[0][:9])
    np.testing.assert_allclose(found, multi_scale_run.model.predict(digits[0][:9], verbose=0), atol=1e-4)
    with pytest.raises(FileExistsError):
        multi_scale_run.export(format)


def test_int8_keeps_the_classes(multi_scale_run, digits):
    from ai_edge_litert.interpreter import Interpreter

    multi_scale_run.export("litert", int8="digits")
    path = multi_scale_run.folder / "model_int8.tflite"
    expected = multi_scale_run.model.predict(digits[0], verbose=0).argmax(1)
    assert (run_file(path, "litert", digits[0]).argmax(1) == expected).mean() > 0.97
    assert np.int8 in {tensor["dtype"] for tensor in Interpreter(str(path)).get_tensor_details()}
