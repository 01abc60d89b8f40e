"""Matplotlib figures that need no `pyplot` and show themselves in a notebook."""

import io
import re
import warnings
from typing import Any

import matplotlib
import matplotlib.figure


class Figure(matplotlib.figure.Figure):
    """A figure whose SVG leaves its text to the browser, which has fonts for every script."""

    def __init__(self, **options: Any) -> None:
        super().__init__(layout="constrained", **options)

    def svg(self) -> str:
        """Return the figure as an `<svg>` element."""
        text = io.StringIO()
        with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "0"}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            self.savefig(text, format="svg")
        return re.sub(r"^.*?(?=<svg)|<metadata>.*?</metadata>", "", text.getvalue(), flags=re.DOTALL)

    def _repr_svg_(self) -> str:
        return self.svg()
