"""From a new interpreter to a first result, with the kernel cache empty and then filled."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from statistics import median

from bench.harness import print_table

_JOBS = {
    "import and a product": "a = ds.diags([1, 1], [0, 1], (500, 500)); y = a @ a; total = 1996",
    "import and a convolution": (
        "x = ds.from_coo([[0], [0], [5], [7]], 1.0, (1, 1, 10**5, 10**5)); "
        "y = ds.conv2d(x, np.ones((16, 1, 3, 3))); total = 144"
    ),
}


def _seconds(job: str, cache: str) -> float:
    program = f"import numpy as np, dsparse as ds; {job}; assert y.to_coo()[1].sum() == total"
    environment, start = os.environ | {"NUMBA_CACHE_DIR": cache}, time.perf_counter()
    subprocess.run(
        [sys.executable, "-c", program], env=environment, check=True, capture_output=True
    )
    return time.perf_counter() - start


def _rows(rounds: int) -> Iterator[list[str]]:
    for name, job in _JOBS.items():
        with tempfile.TemporaryDirectory() as cache:
            cold, *warm = (_seconds(job, cache) for _ in range(1 + rounds))
        yield [name, f"{cold:.1f} s", f"{median(warm):.1f} s"]


def run(rounds: int) -> None:
    print_table("Start-up", ["job", "cold", "warm"], _rows(rounds))
