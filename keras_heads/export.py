"""A trained classifier as a SavedModel, a LiteRT file or an ONNX file."""

import logging
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_heads.graph_decoding import decode
from keras_heads.layers.head import Head, norm
from keras_heads.layers.scaling import device
from keras_heads.losses.targets import two_sided
from keras_heads.types import Array, Tensor

FORMATS = ("tf_saved_model", "litert", "onnx")


@dataclass
class Inference:
    """The parts of a `Classifier` that prediction needs."""

    embedder: keras.Model
    head: Head
    class_names: list[str]
    activation: str | None
    inputs: Any = None  # shapes and dtypes to use in place of the model's own

    @cached_property
    def embed(self) -> Callable[[Any], Tensor]:
        """The network up to the head, traced once for all signatures."""
        import tensorflow as tf

        return tf.function(lambda images: self.embedder(images, training=False), input_signature=self.signature())

    def logits(self) -> Callable[[Any], Tensor]:
        """Return the network with the temperature and the cosine scale folded into a constant head."""
        kernel, bias, scale, temperature = (
            ops.convert_to_numpy(v)
            for v in (self.head.kernel, self.head.bias, self.head.cosine_scale, self.head.temperature)
        )
        if scale > 0:
            kernel, bias = scale * kernel / ops.convert_to_numpy(norm(kernel, axis=0)), np.zeros_like(bias)

        def function(images: Any) -> Tensor:
            features = self.embed(images)
            features = features / norm(features) if scale > 0 else features
            return ops.matmul(features, kernel / temperature) + bias / temperature

        return function

    def serve(self) -> Callable[[Any], Tensor]:
        """Return the function that equals `predict`."""
        logits = self.logits()
        activate = ops.sigmoid if self.head.units == 1 else ops.softmax
        return lambda images: activate(logits(images)) if self.activation else logits(images)

    def signature(self) -> list[Any]:
        import tensorflow as tf

        single = not keras.tree.is_nested(self.embedder.input)
        return [
            keras.tree.map_structure(
                lambda x: tf.TensorSpec((None, *x.shape[1:]), x.dtype, "images" if single else x.name),
                self.embedder.input if self.inputs is None else self.inputs,
            )
        ]


def write(
    model: Inference,
    filepath: str | os.PathLike[str],
    format: str = "tf_saved_model",
    int8: Array | None = None,
    verbose: bool = False,
    input_signature: list[Any] | None = None,
) -> None:
    """Write `model` to `filepath`.

    Args:
        model, filepath, format: As in `Classifier.export`.
        int8: For LiteRT, a few hundred typical images. Weights and activations are then
            quantised to 8 bits; the input and output stay float32.
        verbose: Whether to print a SavedModel's signatures.
        input_signature: As in Keras, to fix the image size of a model that takes any.
    """
    if input_signature is not None:
        model.inputs = input_signature[0]
    if format not in FORMATS or (int8 is not None and format != "litert"):
        raise ValueError(
            f"`format` must be one of {', '.join(FORMATS)}, and `int8` needs litert. Received: format={format!r}"
        )
    if keras.backend.backend() != "tensorflow":
        raise ValueError("Export needs TensorFlow: save a .keras file, and load it with KERAS_BACKEND=tensorflow.")
    with device.for_cpu():  # a model that trained on a GPU is mostly served without one
        if format == "tf_saved_model":
            _write_archive(model, str(filepath), extras=True, verbose=verbose)
        else:
            Path(filepath).write_bytes(_litert(model, int8) if format == "litert" else _onnx(model))


def _write_archive(model: Inference, folder: str, extras: bool, verbose: bool = False) -> None:
    import tensorflow as tf

    # With no model tracked, the archive keeps only the variables that its endpoints read.
    archive = keras.export.ExportArchive()
    signature = model.signature()
    archive.add_endpoint("serve", model.serve(), signature)
    if extras:
        archive.add_endpoint("embed", lambda images: model.embed(images), signature)
        shape: Any = getattr(signature[0], "shape", ())
        if len(shape) == 4 and None not in shape[1:] and shape[3] in (1, 3):
            files = [tf.TensorSpec((None,), tf.string, "files")]
            archive.add_endpoint("classify", _classify(model, *shape[1:]), files)
    disabled = logging.root.manager.disable
    logging.disable(max(disabled, logging.INFO))  # in a notebook, TensorFlow would announce a temporary folder
    try:
        archive.write_out(folder, verbose=verbose)
    finally:
        logging.disable(disabled)


def _classify(model: Inference, height: int, width: int, channels: int) -> Callable[[Tensor], dict[str, Tensor]]:
    import tensorflow as tf

    logits = model.logits()

    def classify(files: Tensor) -> dict[str, Tensor]:
        spec = tf.TensorSpec((height, width, channels), tf.float32)
        images = tf.map_fn(lambda file: decode(file, height, width, channels), files, fn_output_signature=spec)
        probabilities = ops.softmax(two_sided(logits(tf.cast(images, model.embedder.input.dtype))))
        names = tf.constant(model.class_names)
        return {
            "label": tf.gather(names, tf.argmax(probabilities, axis=1)),
            "probabilities": probabilities,
            "class_names": tf.tile(names[None], (tf.shape(files)[0], 1)),
        }

    return classify


def _litert(model: Inference, int8: Array | None) -> bytes:
    import tensorflow as tf

    with tempfile.TemporaryDirectory() as folder:
        _write_archive(model, folder, extras=False)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder, signature_keys=["serving_default"])
        if int8 is not None:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.representative_dataset = lambda: ([image[None].astype("float32")] for image in int8)
        return bytes(converter.convert())


def _onnx(model: Inference) -> bytes:
    import tensorflow as tf

    try:
        import tf2onnx
    except ImportError as error:
        raise ValueError('ONNX export needs more packages: pip install "keras-heads[onnx]".') from error
    proto, _ = tf2onnx.convert.from_function(tf.function(model.serve()), model.signature(), opset=17)
    return bytes(proto.SerializeToString())


def run_file(path: Path, format: str, images: Array) -> Array:
    """Return what a LiteRT or ONNX file predicts, in its own runtime."""
    if format == "onnx":
        import onnxruntime

        return np.asarray(onnxruntime.InferenceSession(str(path)).run(None, {"images": images})[0])
    from ai_edge_litert.interpreter import Interpreter

    runner = Interpreter(str(path)).get_signature_runner()
    return np.concatenate([next(iter(runner(images=image[None]).values())) for image in images])
