"""A run's folder, which holds either a finished run or none, whenever the process dies.

Work goes on in `.unfinished/` inside it. The finished files are written there, their folder is
renamed to `ready` in one step, and they are then moved up, `metrics.json` last. Whoever next opens
the folder completes a move that was cut short.
"""

import contextlib
import json
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from keras_heads.durable import flush, write_json

FILES = ("model.keras", "saved_model", "report.html", "metrics.json")
EXPORTS = ("model.tflite", "model_int8.tflite", "model.onnx")  # of the old model, they would pass for the new
WORK = ".unfinished"
PATIENCE = 1800  # seconds


def holds_run(folder: Path) -> bool:
    """Tell whether writing a run here would replace anything."""
    return any((folder / name).exists() for name in (*FILES, *EXPORTS, f"{WORK}/ready"))


def unfinished_plan(folder: Path) -> Any:
    """Return the plan of an interrupted run that has something to resume from, else `None`."""
    work = folder / WORK
    if (work / "epochs.json").exists() or (work / "tuner").exists():
        return json.loads((work / "plan.json").read_text("utf-8"))
    return None


def wait_for_search(folder: Path, plan: Any) -> bool:
    """Wait for the chief to open its search. Return false if the search has ended meanwhile."""
    started = time.time()
    while time.time() < started + PATIENCE:
        with contextlib.suppress(OSError):
            if unfinished_plan(folder) == plan and (folder / WORK / "tuner" / "open").exists():
                return True
            if json.loads((folder / "metrics.json").read_text("utf-8")).get("trials") and not (folder / WORK).exists():
                return False
        time.sleep(0.5)
    raise OSError(
        f"No chief has opened this search in {folder}; start one with the same arguments and a shared folder."
    )


def check_free(folder: Path, overwrite: bool) -> None:
    """Raise unless a run may be written to `folder`."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file; choose a folder for the run.")
    recover(folder)
    if holds_run(folder) and not overwrite:
        raise FileExistsError(
            f"{folder} already holds a run; choose another folder, or pass --overwrite to replace it."
        )


@contextlib.contextmanager
def working(folder: Path, plan: Any, overwrite: bool) -> Iterator[Path]:
    """Lock the folder and yield its work folder, which is kept if it has the checkpoints of `plan`."""
    work, existed = folder / WORK, folder.exists()
    work.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(work / "lock").acquire(blocking=False)
    except Timeout:
        raise OSError(f"Another process is writing to {folder}; wait for it, or choose another folder.") from None
    try:
        _complete_move(folder)
        check_free(folder, overwrite)
        earlier = unfinished_plan(folder)
        if earlier not in (None, plan) and not overwrite:
            raise FileExistsError(
                f"{folder} holds an interrupted run with other data or settings; repeat its command to finish it, "
                "or pass --overwrite to discard it."
            )
        if earlier != plan:
            _clear(work)
            write_json(work / "plan.json", plan)
        yield work
        _clear(work)
    finally:
        shutil.rmtree(work / "draft", ignore_errors=True)
        done = unfinished_plan(folder) is None and not (work / "ready").exists()
        lock.lock.release()
        if done:
            shutil.rmtree(work, ignore_errors=True)
            if not existed and not any(folder.iterdir()):
                folder.rmdir()


@contextlib.contextmanager
def publishing(work: Path) -> Iterator[Path]:
    """Yield an empty folder. What is written there becomes the run when the block ends."""
    draft = work / "draft"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    yield draft
    for path in draft.rglob("*"):
        if path.is_file():
            flush(path)
    draft.rename(work / "ready")
    _complete_move(work.parent)


def recover(folder: Path) -> None:
    """Complete the move of a finished run whose process died."""
    if (folder / WORK / "ready").exists():
        with FileLock(folder / WORK / "lock"):
            _complete_move(folder)


def _complete_move(folder: Path) -> None:
    ready = folder / WORK / "ready"
    if (ready / "metrics.json").exists():
        for name in ("metrics.json", *EXPORTS):
            (folder / name).unlink(missing_ok=True)
        for path in sorted(ready.iterdir(), key=lambda path: path.name == "metrics.json"):
            _remove(folder / path.name)
            path.rename(folder / path.name)
    if ready.exists():
        _clear(ready.parent)


def _clear(work: Path) -> None:
    # What marks the work as resumable goes first, and the plan that describes it last.
    for path in sorted(work.iterdir(), key=lambda path: (path.name != "epochs.json", path.name == "plan.json")):
        if path.name != "lock":
            _remove(path)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
