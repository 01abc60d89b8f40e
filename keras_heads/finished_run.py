"""A finished run on disk, and prediction with it."""

import html
import itertools
import json
import os
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops
from PIL import Image

from keras_heads import batches, progress, run_folder
from keras_heads.classifier import Classifier
from keras_heads.data import load, read_images
from keras_heads.data.folders import find_images
from keras_heads.data.images import fit
from keras_heads.export import run_file
from keras_heads.losses.targets import two_sided
from keras_heads.scoring import accuracy_lines

FORMAT_VERSION = 1
PathLike = str | os.PathLike[str]


class Prediction(NamedTuple):
    """One file's class and its probability; or else, in `problem`, why it could not be read."""

    path: str
    label: str | None
    probability: float | None
    problem: str | None = None


@dataclass(repr=False)
class Run:
    """A finished run on disk. In a notebook it shows its report.

    Attributes:
        folder: Holds `model.keras`, `saved_model/`, `metrics.json` and `report.html`.
        metrics: The content of `metrics.json`.
        model: The `Classifier`, loaded when first used.
    """

    folder: Path

    def __post_init__(self) -> None:
        self.folder = Path(self.folder)
        run_folder.recover(self.folder)
        if not (self.folder / "metrics.json").is_file():
            raise FileNotFoundError(f"{self.folder} holds no finished run; pass the folder that `train` wrote.")
        try:
            self.metrics: dict[str, Any] = json.loads((self.folder / "metrics.json").read_text("utf-8-sig"))
        except ValueError as error:
            raise ValueError(f"{self.folder / 'metrics.json'} is damaged; restore it or train again.") from error
        if self.metrics.get("format_version", 0) > FORMAT_VERSION:
            raise ValueError(f"{self.folder} was written by a later keras-heads; upgrade the package.")

    @cached_property
    def model(self) -> Classifier:
        if not zipfile.is_zipfile(self.folder / "model.keras"):
            raise ValueError(f"{self.folder / 'model.keras'} is missing or damaged; restore it or train again.")
        return keras.saving.load_model(self.folder / "model.keras")

    def predict(self, paths: PathLike | Iterable[PathLike]) -> Iterator[Prediction]:
        """Classify image files, and those in folders at any depth, read exactly as in training."""
        files = image_files(paths)
        model = self.model
        stream = zip(
            files, progress.bar("Predicting", len(files), read_images(files, model.input_shape[1:])), strict=True
        )
        embed, size = batches.bulk_forward(model.network.embedder, len(files))
        while batch := list(itertools.islice(stream, size)):
            images = [image for _, image in batch if not isinstance(image, str)]
            rows: Iterator[Any] = iter(())
            if images:
                features = embed(np.stack(images).astype("float32"))
                rows = iter(ops.convert_to_numpy(ops.softmax(two_sided(model.head(features)))))
            for path, image in batch:
                if isinstance(image, str):
                    yield Prediction(str(path), None, None, image)
                else:
                    row = next(rows)
                    yield Prediction(str(path), model.class_names[row.argmax()], float(row.max()))

    def export(self, format: str, out: PathLike | None = None, int8: Any = None, overwrite: bool = False) -> str:
        """Write the model as `"litert"` or `"onnx"`, run that file, and say how well it agrees with the model.

        Args:
            format: Which of the two.
            out: By default `model.tflite`, `model_int8.tflite` or `model.onnx` in the run's folder.
            int8: For LiteRT, a source of typical images, with which it is quantised to 8 bits.
            overwrite: Whether to replace `out`.
        """
        name = "model.onnx" if format == "onnx" else "model.tflite" if int8 is None else "model_int8.tflite"
        path = Path(out or self.folder / name)
        if path.exists() and not overwrite:
            raise FileExistsError(f"{path} exists; choose another file, or pass --overwrite to replace it.")
        shape = self.model.input_shape[1:]
        images = np.random.default_rng(0).uniform(0, 255, (8, *shape)).astype("float32")
        if int8 is not None:
            train = load(int8, shape[:2]).splits["train"]
            typical = train.images(np.random.default_rng(0).permutation(len(train))[:200])
            images = np.stack([fit(Image.fromarray(image.squeeze()), shape) for image in typical]).astype("float32")
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch) / name
            self.model.export(draft, format, int8=None if int8 is None else images)
            theirs, ours = run_file(draft, format, images), self.model.predict(images, verbose=0)
            gap = float(np.abs(theirs - ours).max())
            if int8 is None and not gap < 1e-2:
                raise ValueError(f"The {format} file's probabilities differ by {gap:.2g}; use the SavedModel instead.")
            draft.replace(path)
        if int8 is None:
            return f"Wrote {path}. Its probabilities are within {gap:.0e} of the model's."
        same = (theirs.argmax(axis=1) == ours.argmax(axis=1)).mean()
        return f"Wrote {path}. It gives the model's class for {same:.1%} of {len(images)} images."

    def __repr__(self) -> str:
        return "\n".join([*accuracy_lines(self.metrics), f"The model, its export and report.html are in {self.folder}"])

    def _repr_html_(self) -> str:
        page = html.escape((self.folder / "report.html").read_text("utf-8"))
        style = "width:100%;height:640px;border:0"
        return f'<div><iframe sandbox title="report" srcdoc="{page}" style="{style}"></iframe></div>'


def image_files(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    """Return the given files, and the images in the given folders."""
    files = []
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        found = find_images(path) if path.is_dir() else [path] * path.exists()
        if not found:
            raise FileNotFoundError(f"There are no images at {path}; pass image files, or folders that hold some.")
        files += found
    return files
