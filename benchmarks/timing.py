"""What the benchmarks share: timing, and running a contender as a process of its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any


def best_time(function: Callable[[], Any], seconds: float = 1.0, calls: int = 2) -> float:
    """Return the fastest call, in seconds, after one to warm up."""
    function()
    times: list[float] = []
    while sum(times) < seconds or len(times) < calls:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def process(*arguments: Any, python: str = sys.executable) -> dict[str, Any]:
    """Run Python with an empty feature cache. Return its time, its peak memory, and its last line if that is JSON."""
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile("w+") as errors:
        environment = {**os.environ, "KERAS_HEADS_CACHE": cache}
        start = time.perf_counter()
        command = [python, *map(str, arguments)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True, env=environment) as child:
            lines = child.stdout.read().splitlines()
            _, status, usage = os.wait4(child.pid, 0)
        if status:
            errors.seek(0)
            raise SystemExit(f"{' '.join(command)} failed:\n{errors.read()[-3000:]}")
    printed = json.loads(lines[-1]) if lines and lines[-1].startswith("{") else {}
    return {"seconds": time.perf_counter() - start, "peak_gb": usage.ru_maxrss / 2**20, **printed}
