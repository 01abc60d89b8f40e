"""Noisy softmax (after Chen, Deng and Du 2017).

The paper: VGG with batch normalisation on tfds:mnist for 20 epochs, and ImageNet's VGG-16 on tfds:cifar10.
"""

import keras
from protocol import Protocol, small_network

import keras_heads as kh


def accuracy(run: Protocol) -> None:
    """Noisy softmax against softmax"""
    count, recipes = run.pick(None, 5000, None), {"softmax": {}, "noisy softmax": {"loss": "noisy-softmax"}}
    run.compare("noisy softmax", lambda seed: run.images(count, seed), recipes, **run.choices("vgg_bn", 20))


def variants(run: Protocol) -> None:
    """The kinds of noise"""
    kinds = run.pick(
        ["annealed"], ["annealed", "normal", "negative"], ["annealed", "normal", "negative", "free", "amplitude"]
    )
    recipes = {"none": {}} | {kind: {"loss": "noisy-softmax", "loss_options": {"noise": kind}} for kind in kinds}
    count = run.pick(None, 1000, None)
    run.compare("noises", lambda seed: run.images(count, seed), recipes, **run.choices("vgg_bn", 20))


def alpha(run: Protocol) -> None:
    """The sweep of α, on the validation split"""
    data, values = (
        run.images(run.pick(None, 1000, None)),
        run.pick([0.1], [0.05, 0.1, 0.5, 1.0], [0.01, 0.05, 0.1, 0.5, 1.0]),
    )
    run.show(
        "alpha", kh.analysis.sweep(data, "noisy-softmax", "alpha", values, seeds=run.seeds, **run.choices("vgg_bn", 20))
    )


def saturation(run: Protocol) -> None:
    """The mean probability of the true class during training"""
    data, series = run.images(run.pick(None, 1000, None)), {}
    for loss in ("softmax", "noisy-softmax"):
        recorder = kh.analysis.Saturation(data.train)
        kh.train(data, loss=loss, callbacks=[recorder], **run.choices("vgg_bn", 20))
        series[loss] = recorder.curve.series["true class"]
    run.show("saturation", kh.analysis.Curves(recorder.curve.x, series, "epoch", "mean probability"))


def transfer(run: Protocol) -> None:
    """Keep and freeze the first k convolutions, and train the rest from random values"""
    data, shape = run.images(run.pick(None, 500, None)), run.data.image_shape
    if run.args.budget == "full" or run.args.backbone:
        source = kh.backbones.load(run.args.backbone or "VGG16", (max(shape[0], 32), max(shape[1], 32), shape[2]))
        data, depths = kh.data.load(run.args.source, source.input_shape[1:3]), [0, 4, 7, 10, 13]
    else:  # without a download, the source task is other images of the same data
        pretraining = run.images(run.pick(None, 5000, None), seed=1)
        source = kh.train(
            pretraining, backbone=small_network(shape), strategy="scratch", epochs=run.pick(1, 3, 3)
        ).model.backbone
        depths = run.pick([1], [0, 1, 2], None)
    series: dict[str, list[float]] = {"test accuracy": [], "epochs to 90%": []}
    for depth in depths:
        keras.utils.set_random_seed(0)
        backbone = kh.backbones.freeze(kh.backbones.copy(source, weights=False), depth)
        for new, old in zip(backbone.layers, kh.backbones.copy(source).layers, strict=True):
            if not new.trainable:
                new.set_weights(old.get_weights())
        model = kh.Classifier(backbone, data.class_names)
        model.compile(keras.optimizers.Adam(run.pick(1e-3, 1e-3, 1e-4)), kh.losses.NoisySoftmax(), metrics=["accuracy"])
        epochs = run.pick(1, 10, 30)
        logs = model.fit(data.train, validation_data=data.validation, epochs=epochs, verbose=0).history
        series["test accuracy"].append(model.evaluate(data.test, verbose=0)[1])
        series["epochs to 90%"].append(
            next((i + 1 for i, a in enumerate(logs["val_accuracy"]) if a >= 0.9), float("nan"))
        )
    run.show("transfer", kh.analysis.Curves(depths, series, "frozen convolutions", "result"))


def main(argv: list[str] | None = None) -> None:
    Protocol(__doc__, [accuracy, variants, alpha, saturation, transfer], argv).run()


if __name__ == "__main__":
    main()
