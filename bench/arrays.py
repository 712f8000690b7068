"""Array operations on 10M entries against SciPy, from resident operands to a resident result."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

import dsparse as ds
from bench import inputs
from bench.harness import Contender, expect, print_table, race

_SHAPES = {"1M square, 10 a row": (10**6, 10**6, 10), "50,000 x 4,000, 5%": (50_000, 4_000, 205)}

Pair = tuple[Callable[[], Any], Callable[[], Any]]  # one job in dsparse and in SciPy


def _jobs(rows: int, columns: int, per_row: int) -> dict[str, Pair]:
    x, y = (inputs.uniform(rows, columns, per_row, seed) for seed in (0, 1))
    a, b, rng = ds.asarray(x), ds.asarray(y), np.random.default_rng(0)
    picks, mask, scale = (
        rng.permutation(rows)[::2],
        rng.random(columns) < 0.5,
        rng.random((rows, 1)),
    )
    coo, shuffled = x.tocoo(), rng.permutation(x.nnz)
    coords, values = tuple(axis[shuffled] for axis in coo.coords), coo.data[shuffled]
    same_in_both: dict[str, Callable[[Any, Any], Any]] = {
        "a + b": lambda a, b: a + b,
        "a - b": lambda a, b: a - b,
        "a * b": lambda a, b: a * b,
        "a * 2.5": lambda a, b: a * 2.5,
        "a * column": lambda a, b: a * scale,
        "a > 0.5": lambda a, b: a > 0.5,
        "row sums": lambda a, b: a.sum(axis=1),
        "column sums": lambda a, b: a.sum(axis=0),
        "column maxima": lambda a, b: a.max(axis=0),
        "half the rows": lambda a, b: a[rows // 4 : -rows // 4],
        "half the columns": lambda a, b: a[:, columns // 4 : -columns // 4],
        "every third row and column": lambda a, b: a[::3, ::3],
        "rows by an array": lambda a, b: a[picks],
        "columns by a mask": lambda a, b: a[:, mask],
    }

    def ours(job: Callable[[Any, Any], Any]) -> Any:
        return job(a, b).compute()

    return {
        name: (partial(ours, job), partial(job, x, y)) for name, job in same_in_both.items()
    } | {
        "transpose, as CSR": (lambda: a.T.to_scipy(), lambda: x.T.tocsr()),
        "from_coo, shuffled": (
            lambda: ds.from_coo(coords, values, x.shape),
            lambda: sp.coo_array((values, coords), x.shape).tocsr(),
        ),
        "from_coo, sorted": (
            lambda: ds.from_coo(coo.coords, coo.data, x.shape),
            lambda: sp.coo_array((coo.data, coo.coords), x.shape).tocsr(),
        ),
    }


def _check(expected: Any, result: Any) -> None:
    actual = sp.csr_array(result.to_scipy() if isinstance(result, ds.Tensor) else result)
    difference = abs(actual.astype(float) - expected.astype(float))
    expect(difference.max() <= 1e-12 * abs(expected).max(), "an array operation is wrong")


def _rows(shape: tuple[int, int, int], rounds: int) -> Iterator[list[object]]:
    for name, (dsparse_job, scipy_job) in _jobs(*shape).items():
        check = partial(_check, sp.csr_array(scipy_job()))
        times = race(
            {"ours": Contender(dsparse_job, check), "SciPy": Contender(scipy_job, check)}, rounds, 0
        )
        yield [name, *times.values(), f"{times['SciPy'].median / times['ours'].median:.1f}x"]


def run(rounds: int) -> None:
    columns = ["work", "dsparse", "SciPy", "SciPy / ours"]
    tables = [
        print_table(f"10M float64 entries: {label}", columns, _rows(shape, rounds))
        for label, shape in _SHAPES.items()
    ]
    summary = (
        [rows[0][0], *(f"{ratio} ({ours})" for _, ours, _, ratio in rows)]
        for rows in zip(*tables, strict=True)
    )
    print_table("SciPy's time over ours", ["work", *_SHAPES], summary)
