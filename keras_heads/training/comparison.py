"""Did this method help on my data?"""

import html
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_heads import progress
from keras_heads.data import Data
from keras_heads.layers.multi_scale_conv2d import DEFAULT_SCALES
from keras_heads.training.intervals import paired_interval
from keras_heads.training.recipe import Recipe, loss_name
from keras_heads.training.training import train
from keras_heads.types import Array

log = logging.getLogger("keras_heads")

METHODS: dict[str, dict[str, Any]] = {"companions": {"companions": "auto"}, "multiscale": {"scales": DEFAULT_SCALES}}
COLUMNS = ("recipe", "error %", "difference", "95% interval", "seconds", "verdict")


@dataclass(repr=False)
class Comparison:
    """The outcome of `compare`. It prints as a table.

    Attributes:
        mistakes: For each recipe, the baseline first, whether it was wrong, shaped (seeds, images).
        seconds: Each recipe's mean time to train.
        split: Where the mistakes were counted.
    """

    mistakes: dict[str, Array]
    seconds: dict[str, float]
    split: str

    @property
    def rows(self) -> list[dict[str, Any]]:
        """For each recipe its `error`, its `errors` by seed, their `difference` from the baseline's, that
        difference's `interval`, and a `verdict`. Errors run from 0 to 1, so a negative difference is a gain.
        """
        rows: list[dict[str, Any]] = []
        baseline = next(iter(self.mistakes.values())).astype(float)
        for name, wrong in self.mistakes.items():
            low, high = paired_interval(wrong - baseline) if rows else (0.0, 0.0)
            verdict = "better" if high < 0 else "worse" if low > 0 else "no clear difference"
            rows.append(
                {
                    "recipe": name,
                    "error": float(wrong.mean()),
                    "errors": wrong.mean(axis=1).tolist(),
                    "difference": float((wrong - baseline).mean()),
                    "interval": (low, high),
                    "seconds": self.seconds[name],
                    "verdict": verdict if rows else "baseline",
                }
            )
        return rows

    def _cells(self) -> list[Sequence[str]]:
        cells: list[Sequence[str]] = [COLUMNS]
        for i, row in enumerate(self.rows):
            low, high = (100 * end for end in row["interval"])
            versus = [f"{100 * row['difference']:+.2f}", f"{low:+.2f} to {high:+.2f}"] if i else ["", ""]
            cells.append([row["recipe"], f"{100 * row['error']:.2f}", *versus, f"{row['seconds']:.0f}", row["verdict"]])
        return cells

    def _caption(self) -> str:
        seeds, images = next(iter(self.mistakes.values())).shape
        return f"Errors on {images:,} {self.split} images, the mean of {seeds} paired seed{'s' * (seeds > 1)}."

    def __repr__(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = [
            "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in cells
        ]
        return "\n".join([*lines, self._caption()])

    def _repr_html_(self) -> str:
        rows = (
            "".join(f"<t{'d' if i else 'h'}>{html.escape(cell)}</t{'d' if i else 'h'}>" for cell in row)
            for i, row in enumerate(self._cells())
        )
        return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table><p>{self._caption()}</p>"

    def plot(self) -> Any:
        """Return a Matplotlib figure of each recipe's difference from the baseline, with its interval."""
        from keras_heads.figures import Figure

        baseline, *rows = self.rows
        figure = Figure(figsize=(6.5, 1.3 + 0.4 * len(rows)))
        axes = figure.subplots()
        for i, row in enumerate(rows):
            colour = {"better": "tab:green", "worse": "tab:red"}.get(row["verdict"], "tab:gray")
            axes.plot(100 * np.array(row["interval"]), [i, i], color=colour)
            axes.plot(100 * row["difference"], i, "o", color=colour)
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set_yticks(range(len(rows)), [row["recipe"] for row in rows], parse_math=False)
        axes.set_ylim(len(rows) - 0.5, -0.5)
        axes.set_xlabel(f"error minus that of {baseline['recipe']}, in points (left is better)", parse_math=False)
        return figure


def _changes(name: str) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    for part in name.split("+"):
        try:
            changes |= METHODS.get(part) or {"loss": loss_name(part)}
        except ValueError as error:
            raise ValueError(f"{str(error)[:-1]}, {' or '.join(METHODS)}, or several joined by +.") from None
    return changes


def compare(
    source: Any,
    recipes: Sequence[str] | Mapping[str, Recipe | Mapping[str, Any]] = ("noisy-softmax", "radius-margin"),
    seeds: int | Sequence[int] = 3,
    split: str = "validation",
    **choices: Any,
) -> Comparison:
    """Train several recipes on the same seeds and splits, and measure each against plain softmax.

    Args:
        source: `Data`; anything that `data.load` reads; or a function from a seed to `Data`
            that varies the training images.
        recipes: Names: a loss, `"companions"`, `"multiscale"`, or several joined by `+`. Or a dict
            from your own names to `Recipe`s or to their fields. One called "softmax" is the baseline.
        seeds: How many, or which. With one, no difference is ever clear.
        split: Where to count errors. Keep "test" for a final report, not for choosing.
        choices: Fields of `Recipe` that all share, such as `backbone` and `epochs`.
    """
    base = Recipe(**choices)
    names = [recipes] if isinstance(recipes, str) else recipes
    given = names if isinstance(names, Mapping) else {name: _changes(name) for name in names}
    chosen = {"softmax": base.replace(loss="softmax", loss_options={})}
    chosen |= {name: r if isinstance(r, Recipe) else base.replace(**r) for name, r in given.items()}
    seeds = list(range(base.seed, base.seed + seeds) if isinstance(seeds, int) else seeds)
    if not seeds or len(set(seeds)) < len(seeds) or len(chosen) < 2:
        raise ValueError("A comparison needs one or more different seeds, and a recipe other than softmax.")
    data_for: Callable[[int], Data] = source
    if not callable(source):
        loaded = base.load(source)
        data_for = lambda seed: loaded  # noqa: E731
    data = data_for(seeds[0])
    if split not in data.splits or split == "train":
        raise ValueError(f"The data has no {split} split to count errors on; add images or choose another split.")
    if any(recipe.resolved(data).strategy == "finetune" for recipe in chosen.values()):
        # Otherwise a gain from fine-tuning would pass for a gain from the companions that asked for it.
        chosen = {
            name: r.replace(strategy="finetune") if r.strategy == "auto" and r.resolved(data).strategy == "head" else r
            for name, r in chosen.items()
        }
    mistakes: dict[str, list[Array]] = {name: [] for name in chosen}
    seconds = dict.fromkeys(chosen, 0.0)
    for seed in seeds:
        data = data_for(seed)
        for name, recipe in chosen.items():
            start = time.perf_counter()
            with progress.part(1 + sum(map(len, mistakes.values())), len(seeds) * len(chosen)):
                mistakes[name].append(train(data, recipe.replace(seed=seed)).mistakes(split))
            seconds[name] += (time.perf_counter() - start) / len(seeds)
            log.info("%s, seed %d: %.2f%% error", name, seed, 100 * mistakes[name][-1].mean())
    return Comparison({name: np.stack(wrong) for name, wrong in mistakes.items()}, seconds, split)
