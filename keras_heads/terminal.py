"""What the command line prints: messages without TensorFlow's chatter, and errors as one sentence."""

import contextlib
import errno
import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import click


@contextlib.contextmanager
def tidy(verbose: bool) -> Iterator[None]:
    """Log the package's messages to stderr. Unless `verbose`, hide all else, and shorten errors."""
    with contextlib.ExitStack() as stack:
        if not verbose:
            stack.enter_context(_without_chatter())
        handler = logging.StreamHandler(sys.stderr)
        log = logging.getLogger("keras_heads")
        log.addHandler(handler)
        stack.callback(log.removeHandler, handler)
        stack.callback(setattr, log, "propagate", True)
        log.setLevel(logging.INFO)
        log.propagate = False
        try:
            yield
        except KeyboardInterrupt:
            log.error("Interrupted. The same command resumes a training or a search.")
            raise SystemExit(130) from None
        except Exception as error:
            full = getattr(error, "errno", None) == errno.ENOSPC or "No space left on device" in str(error)
            if verbose or isinstance(error, BrokenPipeError) or not (full or isinstance(error, ValueError | OSError)):
                raise
            message = "The disk is full; free some space and run the same command again." if full else str(error)
            raise click.ClickException(" ".join(re.sub(r"\x1b\[\d+m", "", message).split())) from error


@contextlib.contextmanager
def _without_chatter() -> Iterator[None]:
    """TensorFlow's C++ writes to descriptor 2 whatever its log level, so Python moves to a copy of that."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    for name in ("tensorflow", "absl", "huggingface_hub", "tf2onnx", "matplotlib"):
        logging.getLogger(name).addFilter(lambda record: record.levelno >= logging.ERROR)
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        stream: Any = sys.stderr
        if id(stream) != id(sys.__stderr__):  # captured, as by a test
            yield
            return
        stream.flush()
        sys.stderr = os.fdopen(os.dup(2), "w", 1, stream.encoding, "backslashreplace")
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), 2)
        yield
