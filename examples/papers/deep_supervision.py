"""Deeply-supervised nets (Lee et al. 2015).

The paper: Network in Network on tfds:mnist, tfds:cifar10, tfds:cifar100 and tfds:svhn_cropped.
"""

from typing import Any

import keras
from protocol import Protocol

import keras_heads as kh

RECIPES = {
    "CNN-Softmax": {},
    "CNN-SVM": {"loss": "squared-hinge", "loss_options": {"form": "pairwise"}},
    "DSN-Softmax": {"companions": "auto"},
    "DSN-SVM": {"companions": "auto", "loss": "squared-hinge", "loss_options": {"form": "pairwise"}},
}


def choices(run: Protocol) -> dict[str, Any]:
    chosen = run.choices("nin", 200)
    if run.args.budget == "full":
        chosen |= {"batch_size": 128, "augment": "crop" if "cifar" in run.args.source else "none"}
        if "svhn" in run.args.source:
            local = [keras.Input(run.data.image_shape), kh.layers.ContrastNormalization(7), keras.layers.Rescaling(64)]
            chosen |= {
                "backbone": keras.Sequential([*local, kh.backbones.load("nin", run.data.image_shape)]),
                "epochs": run.args.epochs or 20,
            }
    return chosen


def methods(run: Protocol) -> None:
    """{CNN, DSN} × {softmax, SVM}"""
    count = run.pick(None, 500, None)
    run.compare("dsn", lambda seed: run.images(count, seed), RECIPES, **choices(run))


def sizes(run: Protocol) -> None:
    """Error against the number of training images"""
    counts = run.pick([40], [500, 1000, 3000], [500, 1000, 5000, 10_000, 30_000])
    counts = [count for count in counts if count <= run.data.counts["train"]]
    run.show("sizes", kh.analysis.training_size_study(run.data, counts, seeds=run.seeds, split="test", **choices(run)))


def gradients(run: Protocol) -> None:
    """Gradient variance by layer, and the first layer's maps"""
    data = run.images(run.pick(None, 1000, None))
    for name, companions in (("CNN", None), ("DSN", "auto")):
        model = kh.train(data, companions=companions, **choices(run)).model
        if companions:
            model.supervision.progress.assign(0)  # measure at α's full value
        run.show(f"gradients of {name}", kh.analysis.gradient_variance(model, data.train))
        run.show(f"maps of {name}", kh.analysis.feature_maps(model, data.splits["test"].images([0])[0]))


def main(argv: list[str] | None = None) -> None:
    Protocol(__doc__, [methods, sizes, gradients], argv).run()


if __name__ == "__main__":
    main()
