"""The three shapes that a measurement takes, each with its plot."""

from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np

from keras_heads.figures import Figure
from keras_heads.types import Array


@dataclass
class Curves:
    """One or more named series over the same `x`: numbers, or names such as layers."""

    x: list[Any]
    series: dict[str, list[float]]
    x_label: str
    y_label: str
    log_x: bool = False

    def __str__(self) -> str:
        rows = [[self.x_label, *(f"{x:g}" if isinstance(x, float) else str(x) for x in self.x)]]
        rows += [[name, *(f"{y:.4g}" for y in values)] for name, values in self.series.items()]
        return "\n".join([self.y_label, *(f"| {' | '.join(row)} |" for row in rows)])

    def plot(self) -> Figure:
        """Return a Matplotlib figure."""
        figure = Figure(figsize=(5.2, 3.2))
        axes = figure.subplots()
        for name, values in self.series.items():
            axes.plot(self.x, values, marker="o", markersize=3, label=name)
        axes.set(xlabel=self.x_label, ylabel=self.y_label)
        if self.log_x:
            axes.set_xscale("log")
        if any(isinstance(x, str) for x in self.x):
            axes.tick_params("x", labelrotation=60)
        elif not self.log_x and all(isinstance(x, int) for x in self.x):
            axes.locator_params("x", integer=True)
        for text in axes.legend().get_texts():
            text.set_parse_math(False)
        axes.grid(alpha=0.3)
        return figure

    def _repr_svg_(self) -> str:
        return self.plot().svg()


@dataclass
class Gallery:
    """Pictures, each with a caption, and with its position in the data or its channel in `indices`."""

    images: Array
    captions: list[str]
    indices: list[int]

    def plot(self, columns: int = 8) -> Figure:
        """Return a Matplotlib figure."""
        rows = max(1, -(-len(self.images) // columns))
        figure = Figure(figsize=(1.1 * columns, 1.3 * rows))
        for i, axes in enumerate(figure.subplots(rows, columns, squeeze=False).flat):
            axes.set_axis_off()
            if i < len(self.images):
                image = np.asarray(self.images[i], float).squeeze()
                axes.imshow((image - image.min()) / (np.ptp(image) or 1), cmap="gray", vmin=0, vmax=1)
                axes.set_title(self.captions[i], fontsize=8, parse_math=False)
        return figure

    def _repr_svg_(self) -> str:
        return self.plot().svg()


@dataclass
class Scatter:
    """Features in two dimensions, with distances that were measured before the projection.

    Attributes:
        within: The mean distance from a sample to its class's centre.
        between: The mean distance between two classes' centres.
    """

    points: Array
    labels: Array
    class_names: list[str]
    within: float
    between: float

    def plot(self) -> Figure:
        """Return a Matplotlib figure, in which up to 30 classes are named where they lie."""
        figure = Figure(figsize=(5.2, 4.4))
        axes = figure.subplots()
        palette = matplotlib.colormaps["tab10" if len(self.class_names) <= 10 else "tab20"]
        axes.scatter(self.points[:, 0], self.points[:, 1], c=palette(self.labels % palette.N), s=10, linewidths=0)
        for label in np.unique(self.labels) if len(self.class_names) <= 30 else ():
            x, y = np.median(self.points[self.labels == label], axis=0)
            name = "".join(c if c.isprintable() else " " for c in self.class_names[label][:24])
            box = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 1}
            axes.text(x, y, name, ha="center", fontsize=9, bbox=box, parse_math=False)
        axes.set(xticks=[], yticks=[], xlabel=f"distance within classes {self.within:.3g}, between {self.between:.3g}")
        return figure

    def _repr_svg_(self) -> str:
        return self.plot().svg()
