"""Progress bars, shown in terminals and notebooks but never in logs."""

import contextlib
import sys
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

_PART: ContextVar[str] = ContextVar("part", default="")


@contextlib.contextmanager
def part(number: int, count: int) -> Iterator[None]:
    """Within the block, each bar says which of `count` trainings it belongs to."""
    token = _PART.set(f" {number} of {count}")
    try:
        yield
    finally:
        _PART.reset(token)


def bar(description: str, total: int | None = None, items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """Return a one-line bar that appears only once the work has taken a second, and goes when it ends."""
    notebook = "ipykernel" in sys.modules
    stream = sys.stdout if notebook else sys.stderr
    hidden = not (notebook or stream.isatty())
    description += _PART.get()
    return tqdm(
        items, description, total, leave=False, file=stream, disable=hidden, delay=1, mininterval=0.5, **options
    )
