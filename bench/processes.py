"""The time and peak memory of a command, with every process that it starts."""

import math
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import psutil

_SAMPLE_SECONDS = 0.05


class Usage(NamedTuple):
    seconds: float
    peak_bytes: int
    stopped_by: Literal["memory", "time"] | None = None


def _resident_bytes(tree: Sequence[psutil.Process]) -> int:
    total = 0
    for process in tree:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total


def measure(
    command: Sequence[str | Path], max_bytes: float, max_seconds: float = math.inf
) -> Usage:
    """Runs `command`, and ends it at either limit. Raises if it fails."""
    with tempfile.TemporaryFile("w+") as log:
        start, peak = time.perf_counter(), 0
        root = psutil.Popen(command, stdout=log, stderr=log)
        while root.poll() is None:
            tree = [root, *root.children(recursive=True)]
            peak = max(peak, _resident_bytes(tree))
            seconds = time.perf_counter() - start
            if peak > max_bytes or seconds > max_seconds:
                for process in tree:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
                root.wait()
                return Usage(seconds, peak, "memory" if peak > max_bytes else "time")
            time.sleep(_SAMPLE_SECONDS)
        if root.returncode:
            log.seek(0)
            raise subprocess.SubprocessError(f"{' '.join(map(str, command))} failed:\n{log.read()}")
        return Usage(time.perf_counter() - start, peak)
