"""The `keras-heads` command: a thin shell over the library."""

import csv
import functools
import json
import os
import platform
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import keras_heads as kh
from keras_heads import terminal

type Command = Callable[..., None]


def _scales(context: click.Context, parameter: click.Parameter, text: str | None) -> list[float] | None:
    return None if text is None else [click.FLOAT(part, parameter, context) for part in text.split(",")]


def _taps(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    return text if text in (None, "auto") else () if text == "none" else text.split(",")


def _loss_options(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any] | None:
    options: dict[str, Any] = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals:
            raise click.BadParameter("write NAME=VALUE, such as alpha=0.5.")
        options[name] = value if value.isidentifier() else click.FLOAT(value, parameter, context)
    return options or None


RECIPE = [
    click.argument("source"),
    click.option(
        "--backbone", metavar="NAME", help="A keras.applications name, hf://..., a .keras file, convnet, lenet5, nin..."
    ),
    click.option("--image-size", type=int, help="The side that images are resized to."),
    click.option(
        "--strategy", metavar="NAME", help="auto, scratch, head, finetune (slower, may be more accurate) or freeze."
    ),
    click.option("--freeze", type=int, help="How many of the first layers stay frozen."),
    click.option("--fuse", metavar="LAYERS", callback=_taps, help="Hidden layers for the head: auto, none, or a,b."),
    click.option("--augment", metavar="NAME", help="auto, none, flip, crop or affine."),
    click.option("--epochs", type=int, help="With a pretrained backbone, this asks for fine-tuning."),
    click.option("--batch-size", type=int),
    click.option("--learning-rate", type=float, help="The schedule's peak."),
    click.option("--seed", type=int),
]
METHOD = [
    click.option(
        "--loss", metavar="NAME", help="softmax, noisy-softmax, squared-hinge, radius-margin, center or arcface."
    ),
    click.option("--loss-option", "loss_options", metavar="NAME=VALUE", multiple=True, callback=_loss_options),
    click.option("--companions", metavar="LAYERS", callback=_taps, help="Deep supervision: auto, none, or a,b."),
    click.option("--companion-weight", type=float),
    click.option("--scales", metavar="S,S", callback=_scales, help="Multi-scale convolutions, such as 0.5,1,2."),
    click.option("--out", type=Path, metavar="DIR", help="The run's folder.  [default: a new one in saved_models/]"),
    click.option("--overwrite", is_flag=True, help="Replace the run in DIR once the new one is complete."),
]


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="keras-heads")
def main() -> None:
    """From a folder of images to an exported classifier.

    SOURCE is a folder with a subfolder for each class, a CSV of paths and labels, a .npz file,
    a folder of IDX files, tfds:NAME, or digits, which needs no download.
    """
    # On x86 CPUs without AVX-512, TensorFlow leaves oneDNN off, though its convolutions are faster there too.
    if platform.machine() == "x86_64":
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def command(*parameters: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Add a subcommand that receives only the options that were given."""

    def decorate(function: Command) -> Command:
        @click.option("--verbose", is_flag=True, help="Show TensorFlow's messages and whole tracebacks.")
        @functools.wraps(function)
        def tidied(verbose: bool, **options: Any) -> None:
            with terminal.tidy(verbose):
                function(**{name: value for name, value in options.items() if value is not None})

        decorated: Command = tidied
        for parameter in reversed(parameters):
            decorated = parameter(decorated)
        return main.command()(decorated)

    return decorate


def _typed() -> str:
    return shlex.join(["keras-heads", *sys.argv[1:]])


@command(*RECIPE, *METHOD, click.option("--mirrored", is_flag=True, help="Train on all of this machine's GPUs."))
def train(source: str, mirrored: bool, **options: Any) -> None:
    """Train a classifier, and write the model, a SavedModel, metrics and a report.

    With TF_CONFIG set, it is one of several workers.
    """
    strategy = None
    if "cluster" in json.loads(os.environ.get("TF_CONFIG") or "{}"):
        strategy = kh.training.multi_worker_strategy()
    elif mirrored:
        import tensorflow as tf

        strategy = tf.distribute.MirroredStrategy()
    if run := kh.run(source, distribute=strategy, command=_typed(), **options):
        click.echo(run)


@command(*RECIPE, *METHOD, click.option("--trials", type=int, default=20, show_default=True))
def tune(source: str, **options: Any) -> None:
    """Search for the best recipe, and write it as train would. What you set is not searched."""
    if run := kh.tune(source, command=_typed(), **options):
        click.echo(run)


@command(
    *RECIPE,
    click.option(
        "--recipes",
        metavar="A,B",
        default="noisy-softmax,radius-margin",
        show_default=True,
        help="Losses, companions or multiscale; join several with +.",
    ),
    click.option("--seeds", type=int, default=3, show_default=True),
    click.option(
        "--split", type=click.Choice(["validation", "test"]), help="Where to count errors.  [default: validation]"
    ),
    click.option(
        "--plot", type=Path, metavar="FILE", help="Also draw the intervals, as a new .png, .svg or .pdf file."
    ),
)
def compare(source: str, recipes: str, plot: Path | None = None, **options: Any) -> None:
    """Measure methods against plain softmax on your data, with the same seeds and splits."""
    if plot and (plot.exists() or not plot.parent.is_dir() or plot.suffix.lower() not in (".png", ".svg", ".pdf")):
        raise ValueError(f"Cannot draw to {plot}; name a new .png, .svg or .pdf file in a folder that exists.")
    comparison = kh.compare(source, recipes.split(","), **options)
    click.echo(comparison)
    if plot:
        comparison.plot().savefig(plot)


def _as_text(cell: str, path: bool = False) -> str:
    """Keep a spreadsheet from running a name as a formula."""
    harmless = cell[1:].replace(".", "", 1).isdigit() and cell[0] in "+-"
    return cell if harmless or not cell.startswith(tuple("=+-@\t\r")) else ("./" if path else "'") + cell


@command(click.argument("folder", metavar="DIR", type=Path), click.argument("images", nargs=-1, required=True))
def predict(folder: Path, images: tuple[str, ...]) -> None:
    """Classify images, or folders of them, with the run in DIR. Prints CSV.

    A file that cannot be read is named on stderr, and the exit status is 1 if none could be.
    """
    predictions = kh.Run(folder).predict(images)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    writer, count = csv.writer(sys.stdout, lineterminator="\n"), 0
    for path, label, probability, problem in predictions:
        if label is None:
            click.echo(f"Skipped {path}: {problem}.", err=True)
            continue
        if not count:
            writer.writerow(("path", "label", "probability"))
        writer.writerow((_as_text(path, path=True), _as_text(label), f"{probability:.6f}"))
        count += 1
    if not count:
        raise ValueError("No image could be read; see the reasons above.")


@command(
    click.argument("folder", metavar="DIR", type=Path),
    click.option("--format", "kind", type=click.Choice(["litert", "onnx"]), required=True),
    click.option("--int8", metavar="SOURCE", help="Quantise LiteRT to 8 bits, measuring ranges on this data."),
    click.option("--out", type=Path, metavar="FILE", help="[default: model.tflite or model.onnx in DIR]"),
    click.option("--overwrite", is_flag=True, help="Replace FILE."),
)
def export(folder: Path, kind: str, **options: Any) -> None:
    """Write the run in DIR as a LiteRT or ONNX file, and check it against the model."""
    click.echo(kh.Run(folder).export(kind, **options))
