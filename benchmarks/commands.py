"""The command line beside plain Keras, whole processes; and the reader of large photos.

python benchmarks/commands.py mnist MNIST.npz
python benchmarks/commands.py decode
python benchmarks/commands.py predict RUN PHOTOS
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

from timing import best_time, process
from transfer import command


def keras_example(source: str) -> None:
    import keras
    import numpy as np
    from overhead import network

    data = np.load(source)
    keras.utils.set_random_seed(0)
    model = keras.Sequential([network(), keras.layers.Dense(10, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(data["x_train"][..., None], data["y_train"], 128, 15, validation_split=0.1, verbose=0)
    print(json.dumps({"error": 1 - model.evaluate(data["x_test"][..., None], data["y_test"], verbose=0)[1]}))


def mnist(source: str) -> None:
    for name, run in (
        ("keras-heads train", lambda: command("train", source)),
        ("Keras's example", lambda: process(__file__, "keras_example", source)),
    ):
        result = run()
        print(f"| {name} | {result['seconds']:.0f} s | {1 - result['error']:.2%} |", flush=True)


def decode() -> None:
    import keras
    import numpy as np
    from PIL import Image
    from sklearn.datasets import load_sample_images

    import keras_heads as kh

    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        for label, photo in enumerate(load_sample_images().images):
            Path(folder, str(label)).mkdir()
            large = np.asarray(Image.fromarray(photo).resize((4000, 3000))) + rng.normal(0, 3, (3000, 4000, 1))
            Image.fromarray(large.clip(0, 255).astype("uint8")).save(Path(folder, "photo"), "JPEG", quality=92)
            for i in range(16):
                shutil.copy(Path(folder, "photo"), Path(folder, str(label), f"{i}.jpg"))
            Path(folder, "photo").unlink()
        ours = best_time(lambda: list(kh.data.load(folder, 224, validation_split=0).train))
        theirs = best_time(
            lambda: list(keras.utils.image_dataset_from_directory(folder, image_size=(224, 224), verbose=False))
        )
    print(f"| 32 photos of 12 megapixels | {ours:.2f} s | {theirs:.2f} s | {theirs / ours:.1f}× |")


def keras_predict(run: str, photos: str) -> None:
    import keras

    import keras_heads  # noqa: F401

    model = keras.saving.load_model(Path(run, "model.keras"), compile=False)
    size = model.input_shape[1:3]
    model.predict(keras.utils.image_dataset_from_directory(photos, None, image_size=size, shuffle=False), verbose=0)


def predict(run: str, photos: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for i, path in enumerate(sorted(Path(photos).rglob("*.jpg"))[:1000]):
            shutil.copy(path, Path(folder, f"{i}.jpg"))
        ours = process("-m", "keras_heads", "predict", run, folder)["seconds"]
        theirs = process(__file__, "keras_predict", run, folder)["seconds"]
    print(f"| predict on {i + 1} photos | {ours:.1f} s | {theirs:.1f} s | {theirs / ours:.2f}× |")


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (mnist, decode, predict, keras_example, keras_predict)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("arguments", nargs="*")
    args = parser.parse_args()
    jobs[args.job](*args.arguments)
