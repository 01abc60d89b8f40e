"""`report.html`: one self-contained page that answers "can I ship this?"."""

from collections import Counter
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup

from keras_heads.analysis.features import project
from keras_heads.analysis.results import Curves
from keras_heads.data.dataset import data_uri
from keras_heads.scoring import HELD_OUT
from keras_heads.training import Trained
from keras_heads.types import Array

MATRIX_CLASSES = 25  # beyond this the matrix shows only the classes with the most mistakes
MISTAKES = 24
MAPPED = 300


def write_report(trained: Trained, metrics: dict[str, Any], path: Path) -> None:
    """Write the page for the test split, or else the validation split."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("keras_heads.analysis", "."), autoescape=True, trim_blocks=True
    )
    environment.filters["percent"] = lambda value: "–" if value is None else f"{value:.1%}"
    split = next((name for name in HELD_OUT[::-1] if name in trained.data.splits), None)
    content = {} if split is None else _evaluation(trained, split)
    page = environment.get_template("report.html").render(
        metrics=metrics, split=split, curves=_learning_curves(trained.history), **content
    )
    path.write_text(page, "utf-8", "replace")


def _svg(result: Any) -> Markup:
    return Markup(result.plot().svg())  # Matplotlib escapes the text in it


def _learning_curves(history: list[dict[str, float]]) -> list[Markup]:
    figures = []
    for name in ("accuracy", "loss") if history else ():
        keys = {"training": name, "validation": f"val_{name}"}
        series = {label: [logs[key] for logs in history] for label, key in keys.items() if key in history[0]}
        figures.append(_svg(Curves(list(range(1, len(history) + 1)), series, "epoch", name)))
    return figures


def _evaluation(trained: Trained, name: str) -> dict[str, Any]:
    split, names = trained.data.splits[name], trained.data.class_names
    probabilities = trained.probabilities(name)
    truth, guesses, confidence = split.labels, probabilities.argmax(axis=1), probabilities.max(axis=1)
    right = guesses == truth
    pairs = Counter(zip(truth.tolist(), guesses.tolist(), strict=True))
    images, called, hits = (np.bincount(v, minlength=len(names)).tolist() for v in (truth, guesses, truth[right]))
    classes = [
        {
            "name": names[k],
            "images": images[k],
            "precision": hits[k] / called[k] if called[k] else None,
            "recall": hits[k] / images[k] if images[k] else None,
        }
        for k in sorted(range(len(names)), key=lambda k: hits[k] / images[k] if images[k] else 2)
    ]
    shown = sorted(sorted(range(len(names)), key=lambda k: 2 * hits[k] - images[k] - called[k])[:MATRIX_CLASSES])
    wrong = np.flatnonzero(~right)
    worst = wrong[np.argsort(-confidence[wrong], kind="stable")[:MISTAKES]]
    mapped = np.random.default_rng(0).permutation(len(split))[:MAPPED]
    return {
        "majority": float((truth == np.bincount(trained.data.splits["train"].labels).argmax()).mean()),
        "classes": classes,
        "matrix": [(names[t], [(pairs[t, g], pairs[t, g] / max(images[t], 1)) for g in shown]) for t in shown],
        "confusions": [(names[t], names[g], n) for (t, g), n in pairs.most_common() if t != g][:10],
        "mistakes": [
            {
                "uri": data_uri(image),
                "true": names[truth[i]],
                "guess": names[guesses[i]],
                "p": confidence[i],
                "file": split.names[i],
            }
            for i, image in zip(worst, split.images(worst), strict=True)
        ],
        "map": _svg(project(trained.features(name)[mapped], truth[mapped], names, iterations=350)),
        **_calibration(confidence, right),
    }


def _calibration(confidence: Array, right: Array) -> dict[str, Any]:
    groups = np.array_split(np.argsort(confidence), int(np.clip(len(right) // 30, 1, 10)))
    claimed, observed = ([float(values[group].mean()) for group in groups] for values in (confidence, right))
    series = {"observed": observed, "if calibrated": claimed}
    return {
        "calibration": _svg(Curves(claimed, series, "probability of the predicted class", "accuracy")),
        "calibration_error": float(np.abs(np.subtract(claimed, observed)).mean()),
        "thresholds": [
            (level, float(sure.mean()), float(right[sure].mean()) if sure.any() else None)
            for level in (0.5, 0.8, 0.9, 0.99)
            for sure in [confidence >= level]
        ],
    }
