"""Multi-scale convolution with nested maxout.

The paper: MNIST-scale, made from tfds:mnist; and tfds:cifar10.
"""

import time
from typing import Any

import keras
import numpy as np
from protocol import Protocol, small_network

import keras_heads as kh

TRAINED_AT = 0.65


def networks(run: Protocol, name: str) -> dict[str, Any]:
    """Return the paper's network, or a small one, as recipes without and with its scales."""
    if run.args.budget != "full" and not run.args.backbone:
        plain = small_network(run.data.image_shape)
        return {"softmax": {"backbone": plain}, "multi-scale": {"backbone": kh.backbones.multiscale(plain, layers=1)}}
    network = kh.backbones.load(run.args.backbone or name, run.data.image_shape)
    return {"softmax": {"backbone": kh.backbones.multiscale(network, (1,))}, "multi-scale": {"backbone": network}}


def mnist_scale(run: Protocol) -> None:
    """MNIST-scale, a new draw for each seed; no augmentation, then scale augmentation for both"""
    total = sum(run.data.counts.values())
    counts = (10_000, 2_000, run.pick(0, 10_000, 50_000)) if total >= 62_000 else (total // 2, total // 4, total // 4)
    draws = [kh.data.mnist_scale(run.data, seed, counts) for seed in range(run.pick(1, run.seeds, 6))]
    for augment in run.pick(["none"], ["none"], ["none", "affine"]):
        choices = (
            run.choices("mscnn_mnist", 60) | {"augment": augment} | run.pick({}, {"epochs": 6}, {"batch_size": 128})
        )
        comparison = kh.compare(draws.__getitem__, networks(run, "mscnn_mnist"), len(draws), "test", **choices)
        run.show(f"MNIST-scale, augmentation {augment}", comparison)


def natural(run: Protocol) -> None:
    """The images as they are, as the paper does with CIFAR-10"""
    count = run.pick(None, 1000, None)
    recipes, choices = networks(run, "mscnn_cifar"), run.choices("mscnn_cifar", 100)
    run.show("natural", kh.compare(lambda seed: run.images(count, seed), recipes, run.seeds, "test", **choices))


def other_scales(run: Protocol) -> None:
    """Trained at one scale and tested at others, with `backbones.multiscale` at its defaults"""
    scales = run.pick([0.5], [0.4, 0.5, 0.85, 1.0], [0.4, 0.5, 0.85, 1.0])
    test = run.data.subset(min(run.pick(100, 2000, 10_000), run.data.counts["test"]), split="test").splits["test"]
    choices = run.choices("convnet", 20) | run.pick({}, {"epochs": 5}, {})
    plain = choices.pop("backbone")
    plain = plain if isinstance(plain, keras.Model) else kh.backbones.load(plain, run.data.image_shape)
    wrong, seconds = {}, {}
    for name, backbone in (("plain", plain), ("multi-scale", kh.backbones.multiscale(plain))):
        results, start = [], time.perf_counter()
        for seed in range(run.seeds):
            data = run.images(run.pick(None, 2000, None), seed)
            data = kh.data.Data({key: data.splits[key] for key in ("train", "validation")}, data.class_names)
            model = kh.train(
                data.map(lambda x: kh.data.rescale(x, TRAINED_AT)), backbone=backbone, seed=seed, **choices
            ).model
            guesses = [
                model.predict(kh.data.rescale(test.images(), s), 128, verbose=0).argmax(1)
                for s in (TRAINED_AT, *scales)
            ]
            results.append(np.array(guesses) != test.labels)
        seconds[name] = (time.perf_counter() - start) / run.seeds
        wrong[name] = np.array(results)
        images = kh.data.rescale(test.images(slice(500)), TRAINED_AT)
        run.show(f"invariance of {name}", kh.analysis.invariance_score(model, images))
    order = np.argsort([TRAINED_AT, *scales])
    series = {name: w.mean((0, 2))[order].tolist() for name, w in wrong.items()}
    run.show("error by scale", kh.analysis.Curves(sorted([TRAINED_AT, *scales]), series, "scale", "error"))
    run.show(
        "the other scales together",
        kh.training.Comparison({name: w[:, 1:].mean(1) for name, w in wrong.items()}, seconds, "test"),
    )


def main(argv: list[str] | None = None) -> None:
    Protocol(__doc__, [mnist_scale, natural, other_scales], argv).run()


if __name__ == "__main__":
    main()
