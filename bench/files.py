"""Loading 10M entries from Matrix Market and the store, and the memory that converting takes.

Needs about 3 GB of disk in the temporary folder.
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

import dsparse as ds
from bench.harness import Contender, expect, print_table, race
from dsparse_blocks.core.memory import format_bytes

_SIDE, _ENTRIES = 10**6, 10**7
ORDERS = ("by rows", "by columns", "shuffled")
ENDINGS = ("mtx", "csv", "npz")

# Run in a separate process, so that the peak memory is the job's alone. Linux only.
_CONVERT = """
import re, sys, time, dask, dsparse as ds
def status(field):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
dask.config.set({"dsparse.task-memory": "32 MB"})
small, source, target = sys.argv[1:]
ds.read(small).write(target, overwrite=True)
open("/proc/self/clear_refs", "w").write("5")
idle, start = status("VmRSS"), time.perf_counter()
ds.read(source).write(target, overwrite=True)
print(time.perf_counter() - start, status("VmHWM") - idle)
"""


def _matrix(entries: int) -> Any:
    return scipy.sparse.random_array((_SIDE, _SIDE), density=entries / _SIDE**2, rng=0).tocsr()


def _listed(matrix: Any, order: str) -> Any:
    listed = (matrix.tocsc() if order == "by columns" else matrix).tocoo()
    if order != "shuffled":
        return listed
    shuffle = np.random.default_rng(0).permutation(listed.nnz)
    coords = listed.row[shuffle], listed.col[shuffle]
    return scipy.sparse.coo_array((listed.data[shuffle], coords), listed.shape)


def _check(result: Any, matrix: Any) -> None:
    actual = result.to_scipy() if isinstance(result, ds.Tensor) else result
    expect(actual.shape == matrix.shape and not (actual != matrix).nnz, "a wrong matrix")


def loading(order: str, folder: Path, rounds: int) -> list[object]:
    matrix, text, store = _matrix(_ENTRIES), folder / "a.mtx", folder / "a.dsparse"
    scipy.io.mmwrite(text, _listed(matrix, order))
    ds.read(text).write(store, overwrite=True)
    runs = {
        "SciPy": lambda: scipy.io.mmread(text, spmatrix=False).tocsr(),
        "compute": lambda: ds.read(text).compute(),
        "to_scipy": lambda: ds.read(text).to_scipy(),
        "store": lambda: ds.read(store).compute(),
    }
    contenders = {
        name: Contender(run, lambda result: _check(result, matrix)) for name, run in runs.items()
    }
    peer, *from_text, stored = race(contenders, rounds).values()
    return [
        order,
        peer,
        *(f"{timing} ({timing.median / peer.median:.2f}x the time)" for timing in from_text),
        f"{stored} ({peer.median / stored.median:.1f}x as fast)",
    ]


def converting(ending: str, entries: int, folder: Path) -> list[object]:
    matrix, small, source = _matrix(entries), folder / "small.mtx", folder / "source.mtx"
    target = folder / f"target.{ending}"
    scipy.io.mmwrite(small, _listed(_matrix(10**5), "shuffled"))
    scipy.io.mmwrite(source, _listed(matrix, "shuffled"))
    command = [sys.executable, "-c", _CONVERT, str(small), str(source), str(target)]
    seconds, growth = map(float, subprocess.check_output(command).split())
    _check(ds.read(target, shape=matrix.shape) if ending == "csv" else ds.read(target), matrix)
    sizes = f"{format_bytes(source.stat().st_size)} -> {format_bytes(target.stat().st_size)}"
    return [f"mtx to {ending}", f"{entries:,}", sizes, f"{seconds:.1f} s", format_bytes(growth)]


def _conversions(folder: Path) -> Iterator[list[object]]:
    for ending in ENDINGS:
        for entries in (_ENTRIES // 2, _ENTRIES * 2):
            yield converting(ending, entries, folder)


def run(rounds: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        print_table(
            "Loading a 1M-square matrix of 10M float64 entries",
            ["the file's order", "mmread().tocsr()", "compute()", "to_scipy()", "the store"],
            (loading(order, Path(name), rounds) for order in ORDERS),
        )
        print_table(
            "Converting a shuffled file on threads, with a task memory of 32 MB",
            ["job", "entries", "files", "time", "peak memory above idle"],
            _conversions(Path(name)),
        )
