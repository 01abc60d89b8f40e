"""LeNet-5 and the classifiers beside it (LeCun et al. 1998), on tfds:mnist.

No epoch is chosen on validation data here, so those images are trained on too, as in the paper.
"""

import time
import warnings

import keras
import numpy as np
from protocol import Protocol
from sklearn.exceptions import ConvergenceWarning

import keras_heads as kh

# For batches of 32. Both were chosen by training on the first 50,000 training images and counting on the rest.
RATES = np.repeat([4e-3, 3e-3, 2e-3, 1e-3, 3e-4], [12, 2, 2, 2, 2]).tolist()
WEIGHT_DECAY = 0.02
DISTORTION = kh.data.Distortion(shift=0.05, scale=0.08, squeeze=0.08, shear=0.15)


def everything(run: Protocol) -> kh.data.Data:
    if run.args.budget == "smoke":
        return run.data
    return kh.data.load(run.args.source, validation_split=0)


def fitted_lenet(
    run: Protocol,
    data: kh.data.Data,
    distortion: kh.data.Distortion | None = None,
) -> keras.Model:
    """The full budget is the paper's: a step for each image, at its rates, with no weight decay."""
    keras.utils.set_random_seed(0)
    batch, train = run.pick(32, 32, 1), data.splits["train"]
    model = kh.lenet.classifier(data.image_shape)
    optimizer = kh.lenet.LevenbergMarquardt(weight_decay=run.pick(WEIGHT_DECAY, WEIGHT_DECAY, None))
    model.compile(optimizer, kh.losses.RBFLoss(), metrics=["accuracy"], steps_per_execution=25)
    passes = optimizer.passes(train.images(), run.pick(RATES, RATES, kh.lenet.PAPER_RATES), run.pick(20, 500, 500))
    model.fit(
        train.dataset(batch, 0, distortion), epochs=run.pick(1, 20, 20), callbacks=[passes], shuffle=False, verbose=0
    )
    return model


def error(model: keras.Model, data: kh.data.Data) -> float:
    return 1 - model.evaluate(data.splits["test"].dataset(256), verbose=0)[1]


def lenet(run: Protocol) -> None:
    """LeNet-5, and its mistakes"""
    data = everything(run)
    model = fitted_lenet(run, data)
    print(f"| LeNet-5 | {error(model, data):.2%} |", flush=True)
    run.show("mistakes", kh.analysis.mistakes(model, data.test, count=96))


def distorted(run: Protocol) -> None:
    """LeNet-5 on distorted images"""
    data = everything(run)
    print(f"| LeNet-5, distorted | {error(fitted_lenet(run, data, DISTORTION), data):.2%} |", flush=True)


def sizes(run: Protocol) -> None:
    """LeNet-5's error against the number of training images"""
    data = everything(run)
    counts = [data.counts["train"] // share for share in run.pick([2], [4, 2], [4, 2, 1])]
    errors = [error(fitted_lenet(run, data.subset(count)), data) for count in counts]
    run.show("sizes", kh.analysis.Curves(counts, {"LeNet-5": errors}, "training images", "error"))


def baselines(run: Protocol) -> None:
    """The baselines: on the images as they are, deslanted, and with distorted copies"""
    data = everything(run)
    train, test = data.splits["train"], data.splits["test"]
    mlps = [name for name in kh.baselines.BASELINES if name.startswith("mlp")]
    tasks = {
        "plain": run.pick(["linear"], *[list(kh.baselines.BASELINES)] * 2),
        "deslanted": run.pick(["linear"], *[["linear", "nearest_neighbours", "mlp_300"]] * 2),
        "distorted": run.pick(mlps[:1], mlps, mlps),
    }
    for kind, names in tasks.items():
        x, y, x_test = train.images(), train.labels, test.images()
        if kind == "deslanted":
            x, x_test = kh.data.deslant(x), kh.data.deslant(x_test)
        elif kind == "distorted":
            copies = [DISTORTION(x.astype("float32"), (i, 0)).numpy().astype("uint8") for i in range(run.pick(1, 1, 9))]
            x, y = np.concatenate([x, *copies]), np.tile(y, len(copies) + 1)
        for name in names:
            start = time.perf_counter()
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                wrong = 1 - kh.baselines.make(name).fit(x, y).score(x_test, test.labels)
            print(f"| {name}, {kind} | {wrong:.2%} | {time.perf_counter() - start:.0f} s |", flush=True)


def main(argv: list[str] | None = None) -> None:
    Protocol(__doc__, [lenet, distorted, sizes, baselines], argv, long=[distorted, sizes]).run()


if __name__ == "__main__":
    main()
