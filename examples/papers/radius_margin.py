"""The radius-margin bound.

The paper: AlexNet, VGG-13 and ResNet-18 for 2,000 steps of 250 images, on tfds:mnist, tfds:svhn_cropped,
fer2013.csv, tfds:cifar10 and tfds:cifar100.
"""

from typing import Any

from protocol import Protocol

import keras_heads as kh

RECIPES = {
    "softmax": {},
    "center": {"loss": "center"},
    "L2-SVM": {"loss": "squared-hinge"},
    "radius-margin": {"loss": "radius-margin"},
    "the same, no alternation": {"loss": "radius-margin", "alternate": False},
}


def choices(run: Protocol, network: str = "resnet18") -> dict[str, Any]:
    epochs = max(1, round(2000 * 250 / run.data.counts["train"]))
    return run.choices(network, epochs) | run.pick({}, {}, {"batch_size": 250})


def methods(run: Protocol) -> None:
    """Against softmax, center loss and the L2-SVM"""
    count, names = run.pick(None, 1000, None), run.pick(["softmax", "radius-margin"], RECIPES, RECIPES)
    networks = run.pick(["small"], ["small"], ["alexnet", "vgg13", "resnet18"])
    for network in [run.args.backbone] if run.args.backbone else networks:
        recipes = {name: RECIPES[name] for name in names}
        run.compare(network, lambda seed: run.images(count, seed), recipes, **choices(run, network))


def lam(run: Protocol) -> None:
    """The sweep of λ, on the validation split"""
    data, values = (
        run.images(run.pick(None, 1000, None)),
        run.pick([1.0], [0.01, 0.1, 1.0, 10.0], [0.001, 0.01, 0.1, 1.0, 10.0, 100.0]),
    )
    run.show("lambda", kh.analysis.sweep(data, "radius-margin", "lam", values, seeds=run.seeds, **choices(run)))


def features(run: Protocol) -> None:
    """Top-1 and top-5, and the t-SNE of the test features"""
    data = run.images(run.pick(None, 1000, None))
    for loss in run.pick(["center"], *[["softmax", "center", "radius-margin"]] * 2):
        model = kh.train(data, loss=loss, **choices(run)).model
        space = kh.analysis.feature_space(model, data.test)
        run.show(f"top-k of {loss}", kh.analysis.top_k_accuracy(model, data.test))
        run.show(f"features of {loss}", space)
        print(f"distance between classes over distance within: {space.between / space.within:.2f}")


def main(argv: list[str] | None = None) -> None:
    Protocol(__doc__, [methods, lam, features], argv).run()


if __name__ == "__main__":
    main()
