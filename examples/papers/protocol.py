"""What the reproductions share: their command line, their budgets, and a small network."""

import argparse
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers
from trainings import Job, outcomes

import keras_heads as kh

BUDGETS = ("smoke", "reduced", "full")

type DataFor = Callable[[int], kh.data.Data]
type Study = Callable[[Protocol], None]
type Recipes = dict[str, dict[str, Any]]


class Protocol:
    """One run of a paper's script.

    Args:
        long: Studies that the reduced budget runs only when `--studies` names them.

    Attributes:
        data: The source. With the smoke budget, a few images of it.
        seeds: How many paired seeds each comparison has.
    """

    def __init__(
        self, description: str | None, studies: list[Study], argv: list[str] | None, long: Sequence[Study] = ()
    ) -> None:
        names = [study.__name__ for study in studies]
        parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
        parser.add_argument("source", help="anything that data.load reads, such as tfds:mnist")
        parser.add_argument(
            "--budget", choices=BUDGETS, default="reduced", help="a few steps, a laptop, or the paper's"
        )
        parser.add_argument("--studies", nargs="+", choices=names)
        parser.add_argument("--seeds", type=int)
        parser.add_argument("--backbone", help="in place of the budget's network")
        parser.add_argument("--epochs", type=int, help="in place of the budget's")
        parser.add_argument("--bfloat16", action="store_true", help="train in mixed precision, for a GPU")
        parser.add_argument("--keep", type=Path, help="a folder of finished trainings, to resume from and to share")
        parser.add_argument("--figures", type=Path, help="a folder for the plots")
        self.args = parser.parse_args(argv)
        if self.args.bfloat16:
            keras.config.set_dtype_policy("mixed_bfloat16")
        asked = self.args.studies or [study.__name__ for study in studies if study not in self.pick((), long, ())]
        self.studies = [study for study in studies if study.__name__ in asked]
        self.seeds = self.args.seeds or self.pick(1, 3, 5)
        self.data = kh.data.load(self.args.source, largest_size=48)
        if "test" not in self.data.splits:
            parser.error("the source needs a test split")
        if self.args.budget == "smoke":
            for split in self.data.splits:
                self.data = self.data.subset(min(100, self.data.counts[split]), split=split)

    def run(self) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            self.kept = self.args.keep or Path(scratch)
            for study in self.studies:
                print(f"\n## {study.__doc__}", flush=True)
                study(self)

    def pick(self, smoke: Any, reduced: Any, full: Any) -> Any:
        """Return the value for this run's budget."""
        return dict(zip(BUDGETS, (smoke, reduced, full), strict=True))[self.args.budget]

    def images(self, count: int | None, seed: int = 0) -> kh.data.Data:
        """Return the data with at most `count` training images.

        Few of them get 1,000 for choosing the best epoch. The whole validation split is then "tuning".
        """
        if count is None or count >= self.data.counts["train"]:
            return self.data
        data = self.data.subset(count, seed).subset(min(1000, self.data.counts["validation"]), split="validation")
        return kh.data.Data(data.splits | {"tuning": self.data.splits["validation"]}, data.class_names)

    def choices(self, papers_network: str, epochs: int) -> dict[str, Any]:
        """Return a recipe's fields: the paper's network and epochs, or a small network for fewer."""
        small = {"backbone": small_network(self.data.image_shape), "learning_rate": 3e-3, "augment": "none"}
        chosen = self.pick(
            small | {"epochs": 1}, small | {"epochs": 15}, {"backbone": papers_network, "epochs": epochs}
        )
        asked = {name: value for name in ("backbone", "epochs") if (value := getattr(self.args, name))}
        return {"strategy": "scratch", **chosen, **asked}

    def trained(self, data_for: DataFor, recipes: Recipes, seeds: Sequence[int], **choices: Any) -> dict[str, Any]:
        """Return for each recipe its `seconds` and its mistakes in each split, with a row for each seed."""
        draws = [data_for(seed) for seed in seeds]
        jobs = [
            Job(data, choices | recipe | {"seed": seed})
            for data, seed in zip(draws, seeds, strict=True)
            for recipe in recipes.values()
        ]
        found = outcomes(jobs, self.kept)
        return {
            name: {key: np.stack([outcome[key] for outcome in found[i :: len(recipes)]]) for key in found[0]}
            for i, name in enumerate(recipes)
        }

    def best(self, title: str, data_for: DataFor, settings: Recipes, **choices: Any) -> dict[str, Any]:
        """Return the setting with the fewest validation errors, on seeds that no comparison uses."""
        results = self.trained(data_for, settings, range(100, 100 + self.pick(1, 2, 2)), **choices)
        errors = {name: result.get("tuning", result["validation"]).mean() for name, result in results.items()}
        print(f"{title}, validation error: " + "; ".join(f"{k}: {v:.2%}" for k, v in errors.items()), flush=True)
        return settings[min(errors, key=errors.__getitem__)]

    def compare(
        self, title: str, data_for: DataFor, recipes: Recipes, splits: Sequence[str] = ("test",), **choices: Any
    ) -> dict[str, Any]:
        """Show each recipe beside the first, on these splits together, and return what `trained` does."""
        results = self.trained(data_for, recipes, range(self.seeds), **choices)
        wrong = {name: np.mean([result[split] for split in splits], axis=0) for name, result in results.items()}
        seconds = {name: result["seconds"].mean() for name, result in results.items()}
        self.show(title, kh.training.Comparison(wrong, seconds, "test"))
        print("Validation error: " + "; ".join(f"{k}: {r['validation'].mean():.2%}" for k, r in results.items()))
        return results

    def show(self, name: str, result: Any) -> None:
        """Print a table, and save its plot."""
        if not isinstance(result, kh.analysis.Gallery | kh.analysis.Scatter):
            print(f"\n{name}\n{result}", flush=True)
        if self.args.figures:
            self.args.figures.mkdir(parents=True, exist_ok=True)
            result.plot().savefig(self.args.figures / f"{name}.png", dpi=110)


def small_network(shape: tuple[int, ...]) -> keras.Model:
    """Two convolutions and a dense layer, without batch normalisation."""
    first = [layers.Conv2D(16, 5, padding="same", activation="relu", name="conv1"), layers.MaxPooling2D()]
    second = [layers.Conv2D(32, 3, padding="same", activation="relu", name="conv2"), layers.MaxPooling2D()]
    dense = [layers.Flatten(), layers.Dropout(0.25), layers.Dense(128, "relu", name="dense")]
    return keras.Sequential([keras.Input(shape), layers.Rescaling(1 / 255), *first, *second, *dense], name="small")
