"""Store-to-store jobs whose data is 3 to 10 times the memory of two 800 MB workers. Linux only.

Needs about 45 GB of disk in the temporary folder.
"""

import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import dask
import numpy as np

import dsparse as ds
from bench.harness import expect, print_table, two_workers
from bench.inputs import dense
from dsparse_blocks.core.memory import format_bytes

_WORKER_BYTES = 800_000_000


class Case(NamedTuple):
    make: Callable[[float], ds.Tensor]  # the input, given a fraction of its full size
    job: Callable[[ds.Tensor], ds.Tensor]
    # Given the input and the result: totals predicted from the first, and those of the second.
    agreeing: Callable[[ds.Tensor, ds.Tensor], tuple[Any, Any]]


def _totals(tensor: ds.Tensor) -> Any:
    """The sum over all axes but the last, computed by NumPy a block at a time."""
    blocks = tensor.to_dask("sparse")
    sums = [
        dask.delayed(np.bincount)(block.coords[-1], block.data, tensor.shape[-1])
        for block in blocks.rechunk({tensor.ndim - 1: -1}).to_delayed().ravel()
    ]
    return sum(
        sum(dask.compute(*sums[i : i + 16], scheduler="threads")) for i in range(0, len(sums), 16)
    )


def _total(tensor: ds.Tensor) -> float:
    sums = [block.data.sum() for block in tensor.to_dask("sparse").to_delayed().ravel()]
    return float(sum(dask.compute(*sums, scheduler="threads")))


def _graph(entries: float, per_row: int) -> ds.Tensor:
    side = int(entries / per_row)
    return ds.random((side, side), per_row / side, seed=3)


def _rows_of(tensor: ds.Tensor, picks: Any) -> Any:
    return tensor[picks].to_scipy()


def _compared(result: ds.Tensor, expected: Callable[[Any], Any]) -> tuple[Any, Any]:
    """Sampled rows of the result, and SciPy's, as the lists of their columns and values."""
    picks = np.unique(np.random.default_rng(0).integers(0, len(result), 100))
    actual, wanted = _rows_of(result, picks), expected(picks).tocsr()
    wanted.sort_indices()
    expect(np.array_equal(actual.indices, wanted.indices), "a result has other entries")
    return actual.data, wanted.data


def _square_rows(a: ds.Tensor, picks: Any) -> Any:
    left = _rows_of(a, picks)
    used = np.unique(left.indices)
    return left[:, used] @ _rows_of(a, used)


def _weights() -> ds.Tensor:
    return ds.random((10**6, 10**6), 1e-6, seed=1)


def _image(share: float) -> ds.Tensor:
    sites = ds.random((1, int(10**6 * share), 10**5, 1), 6.8e-4, seed=2, dtype="f4", chunks="4 MB")
    return ds.conv2d(sites, dense(1, 1, 1, 16, dtype="f4"), layout="NHWC")


_FILTERS = dense(3, 3, 16, 2, dtype="f4")

_CASES = {
    "tall x 1M square": Case(
        lambda share: ds.random((int(40e6 * share), 10**6), 1e-5, seed=0),
        lambda a: a @ _weights(),
        lambda a, c: (_totals(a) @ _weights().to_scipy(), _totals(c)),
    ),
    "tridiagonal, squared": Case(
        lambda share: ds.diags([1.0, 2.0, 1.0], [-1, 0, 1], (int(122e6 * share),) * 2),
        lambda a: a @ a,
        lambda a, c: (16.0 * a.shape[0] - 14, _total(c)),  # the sum of the squared row totals
    ),
    "conv2d 3 x 3, 16 -> 2": Case(
        _image,
        lambda x: ds.conv2d(x, _FILTERS, padding=2, layout="NHWC"),
        lambda x, y: (_totals(x) @ _FILTERS.sum(axis=(0, 1)), _totals(y)),
    ),
    "A + A.T": Case(
        lambda share: _graph(670e6 * share, 4),
        lambda a: a + a.T,
        lambda a, c: _compared(c, lambda at: _rows_of(a, at) + a[:, at].to_scipy().T),
    ),
    "A @ A": Case(
        lambda share: _graph(335e6 * share, 4),
        lambda a: a @ a,
        lambda a, c: _compared(c, lambda at: _square_rows(a, at)),
    ),
}


def _status(field: str) -> int:
    match = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert match is not None
    return int(match[1]) * 1024


def _reset_peak() -> int:
    Path("/proc/self/clear_refs").write_text("5")
    return _status("VmRSS")


def stored_size(path: Path) -> str:
    return format_bytes(sum(file.stat().st_size for file in path.rglob("*.arrow")))


@contextmanager
def small_workers() -> Iterator[Any]:
    """The scheduler is a client of two small workers, neither of which may be restarted."""
    with two_workers(memory_limit=_WORKER_BYTES) as client, dask.config.set(scheduler=client):
        workers = client.run(os.getpid)
        yield client
        expect(client.run(os.getpid) == workers, "a worker was restarted")


def _measure(case: Case, share: float, folder: Path) -> list[object]:
    source, result = folder / "input.dsparse", folder / "result.dsparse"
    with small_workers() as client:
        for size in (share / 50, share):  # the first run loads the kernels
            case.make(size).write(source, overwrite=True)
            idle, start = client.run(_reset_peak), time.perf_counter()
            job = case.job(ds.read(source))
            job.write(result, overwrite=True)
        seconds, peaks = time.perf_counter() - start, client.run(_status, "VmHWM")
    expect(
        np.allclose(*case.agreeing(ds.read(source), ds.read(result)), rtol=1e-5), "a wrong result"
    )
    plan, growth = job.explain(), max(peaks[name] - idle[name] for name in peaks)
    return [
        f"{stored_size(source)} -> {stored_size(result)}",
        plan.steps[-1].split or "",
        f"{seconds:.1f} s",
        format_bytes(max(peaks.values())),
        format_bytes(growth),
        format_bytes(plan.peak_bytes),
        f"{growth / plan.peak_bytes:.2f}",
    ]


def _rows() -> Iterator[list[object]]:
    for label, case in _CASES.items():
        for share in (0.1, 1):
            with tempfile.TemporaryDirectory() as folder:
                yield [label, *_measure(case, share, Path(folder))]


def run(rounds: int) -> None:
    columns = [
        "job",
        "stores",
        "split",
        "time",
        "worker's peak",
        "above idle",
        "explain()",
        "ratio",
    ]
    print_table("Store to store on two workers of 800 MB, none restarted", columns, _rows())
