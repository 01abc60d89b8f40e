"""Train each deterministic method under one strategy, for `test_distribution.py`."""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from helpers import small_network

import keras_heads as kh
from keras_heads import replicas
from keras_heads.training.distribution import is_chief

kind, folder = sys.argv[1], Path(sys.argv[2])
strategy = tf.distribute.get_strategy()
if kind == "mirrored":
    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
    )
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
elif kind == "workers":
    strategy = kh.training.multi_worker_strategy()

rng = np.random.default_rng(0)
x, y = rng.uniform(0, 255, (64, 8, 8, 1)).astype("float32"), rng.integers(3, size=64)
dataset = tf.data.Dataset.from_tensor_slices((x, y, rng.uniform(0, 2, 64).astype("float32"))).batch(16, True)
results = {}
methods = {
    "center": (kh.losses.CenterLoss(), {"companions": "auto", "companion_threshold": 1.05}),
    "arcface": (kh.losses.ArcFace(4), {"head_options": {"kernel_regularizer": "l2"}}),
    "solved": (kh.losses.RadiusMargin(), {}),
}
for name, (loss, options) in methods.items():
    with strategy.scope():
        backbone = small_network(extra=[keras.layers.Dense(6)])
        model = kh.Classifier(
            kh.backbones.multiscale(backbone, (0.7, 1), 1) if name == "arcface" else backbone, 3, **options
        )
        model.compile(keras.optimizers.SGD(0.02), loss, metrics=["accuracy"])
    model.set_weights([rng.normal(0, 0.2, w.shape) if w.ndim else w for w in model.get_weights()])
    callbacks = [kh.callbacks.AlternatingClassifierUpdate(x, y)] if name == "solved" else []
    model.fit(dataset, callbacks=callbacks, verbose=0)
    results |= {f"{name}{i}": weights for i, weights in enumerate(model.get_weights())}

draws = strategy.run(tf.function(lambda: replicas.normal(4, model.head.seed_generator)))
results["noise"] = strategy.gather(draws, axis=0).numpy()
if is_chief():
    np.savez(folder / "weights.npz", **results)
