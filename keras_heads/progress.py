"""Progress bars, shown in terminals and notebooks but never in logs."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def bar(description: str, total: int | None = None, items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """Return a one-line bar that appears only once the work has taken a second, and goes when it ends."""
    notebook = "ipykernel" in sys.modules
    stream = sys.stdout if notebook else sys.stderr
    hidden = not (notebook or stream.isatty())
    return tqdm(
        items, description, total, leave=False, file=stream, disable=hidden, delay=1, mininterval=0.5, **options
    )
