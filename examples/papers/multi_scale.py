"""Multi-scale convolution with nested maxout.

The paper: MNIST-scale, made from tfds:mnist; and tfds:cifar10.
"""

import functools
from typing import Any

import keras
from protocol import Protocol, Recipes

import keras_heads as kh

TRAINED_AT = 0.65


def network(run: Protocol, choices: dict[str, Any]) -> keras.Model:
    """Take the backbone out of `choices`, as a model."""
    backbone = choices.pop("backbone")
    return backbone if isinstance(backbone, keras.Model) else kh.backbones.load(backbone, run.data.image_shape)


def with_and_without(model: keras.Model) -> Recipes:
    """Return a network with plain convolutions, and with the scales that it has or else a multi-scale first layer."""
    if any(isinstance(layer, kh.layers.MultiScaleConv2D) for layer in model.layers):
        return {"plain": {"backbone": kh.backbones.multiscale(model, (1,))}, "multi-scale": {"backbone": model}}
    return {"plain": {"backbone": model}, "multi-scale": {"backbone": kh.backbones.multiscale(model, layers=1)}}


def mnist_scale(run: Protocol, augment: str = "none") -> None:
    """MNIST-scale, a new draw for each seed"""
    total = sum(run.data.counts.values())
    counts = (10_000, 2_000, run.pick(0, 10_000, 50_000)) if total >= 62_000 else (total // 2, total // 4, total // 4)
    draw = functools.partial(kh.data.mnist_scale, run.data, counts=counts)
    choices = run.choices("mscnn_mnist", 60) | run.pick({}, {"epochs": 6}, {"batch_size": 128})
    recipes = with_and_without(network(run, choices))
    run.compare(f"MNIST-scale, augmentation {augment}", draw, recipes, **(choices | {"augment": augment}))


def distorted(run: Protocol) -> None:
    """MNIST-scale with affine distortions (scale ±10%) for both networks"""
    mnist_scale(run, "affine")


def natural(run: Protocol) -> None:
    """The images as they are, as the paper does with CIFAR-10"""
    count, choices = run.pick(None, 1000, None), run.choices("mscnn_cifar", 100)
    recipes = with_and_without(network(run, choices))
    run.compare("natural", lambda seed: run.images(count, seed), recipes, **choices)


def at_one_scale(run: Protocol, seed: int) -> kh.data.Data:
    data = run.images(run.pick(None, 2000, 10_000), seed)
    data = kh.data.Data({key: data.splits[key] for key in ("train", "validation")}, data.class_names)
    return data.map(lambda x: kh.data.rescale(x, TRAINED_AT))


def default_scales(run: Protocol) -> tuple[Recipes, dict[str, Any]]:
    choices = run.choices("nin", 20) | {"augment": "none"} | run.pick({}, {"epochs": 5}, {})
    plain = network(run, choices)
    return {"plain": {"backbone": plain}, "multi-scale": {"backbone": kh.backbones.multiscale(plain)}}, choices


def other_scales(run: Protocol) -> None:
    """Trained at one scale and tested at others, with `backbones.multiscale` at its defaults"""
    scales = run.pick([0.5, TRAINED_AT], *[[0.4, 0.5, TRAINED_AT, 0.85, 1.0]] * 2)
    test = run.data.subset(min(run.pick(100, 2000, 5000), run.data.counts["test"]), split="test").splits["test"]
    tests = {f"at {scale}": test.map(lambda x, scale=scale: kh.data.rescale(x, scale)) for scale in scales}
    recipes, choices = default_scales(run)
    results = run.compare(
        "the other scales together",
        lambda seed: kh.data.Data(at_one_scale(run, seed).splits | tests, run.data.class_names),
        recipes,
        [name for name in tests if name != f"at {TRAINED_AT}"],
        **choices,
    )
    series = {name: [float(result[split].mean()) for split in tests] for name, result in results.items()}
    run.show("error by scale", kh.analysis.Curves(scales, series, "scale", "error"))


def invariance(run: Protocol) -> None:
    """Each layer's invariance score, after training at one scale"""
    data, (recipes, choices) = at_one_scale(run, 0), default_scales(run)
    for name, recipe in recipes.items():
        model = kh.train(data, **recipe, **choices).model
        run.show(f"invariance of {name}", kh.analysis.invariance_score(model, data.splits["validation"].images()))


def main(argv: list[str] | None = None) -> None:
    Protocol(__doc__, [mnist_scale, distorted, natural, other_scales, invariance], argv).run()


if __name__ == "__main__":
    main()
