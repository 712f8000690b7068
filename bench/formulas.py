"""Element-wise formulas against SciPy written by hand, from resident operands to a result."""

import io
import tempfile
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from dask.utils import format_bytes

import dsparse as ds
import regrid
from bench.example_jobs import JOBS
from bench.harness import Contender, expect, print_table, race
from bench.inputs import Array, dense, scattered_sites, uniform
from bench.memory import added_peak
from bench.plain import regrid as plain_regrid

_SIDE, _PER_ROW, _RANK = 10**6, 10, 16
_RUN = 1 << 14  # entries whose rows of W and H the hand-written product gathers at once


def _bytes(value: Any) -> int:
    parts = (value.data, value.indices, value.indptr) if sp.issparse(value) else (value,)
    return sum(part.nbytes for part in parts)


def _check(expected: Any, result: Any) -> None:
    if isinstance(result, ds.Tensor):
        result = result.to_scipy() if sp.issparse(expected) else result.to_numpy()
    expect(abs(result - expected).max() <= 1e-12 * abs(expected).max(), "a formula is wrong")


def _formula_rows(rounds: int) -> Iterator[list[object]]:
    m, rng = uniform(_SIDE, _SIDE, _PER_ROW), np.random.default_rng(1)
    r, c = rng.random((_SIDE, 1)) + 2, rng.random(_SIDE) + 2
    holed = r * (rng.random(r.shape) < 0.9)
    w, h = rng.random((_SIDE, _RANK)) + 0.1, rng.random((_RANK, _SIDE)) + 0.1
    a, row, column, holed_row, left, right = map(ds.asarray, (m, r, c, holed, w, h))
    mask = ((a != 0) & (holed_row != 0)).compute()

    def like_m(values: Array) -> Any:
        return sp.csr_array((values, m.indices, m.indptr), m.shape)

    def by_row(vector: Array) -> Array:
        return np.repeat(vector.ravel(), np.diff(m.indptr))

    def sampled() -> Array:
        rows, columns, out = by_row(np.arange(_SIDE)), np.ascontiguousarray(h.T), np.empty(m.nnz)
        for first in range(0, m.nnz, _RUN):
            run = slice(first, first + _RUN)
            sides = w.take(rows[run], 0), columns.take(m.indices[run], 0)
            np.einsum("ek,ek->e", *sides, out=out[run])
        return out

    def observed_over_expected() -> Any:
        expected = by_row(holed) * c.take(m.indices)
        return like_m(np.divide(m.data, expected, out=np.zeros(m.nnz), where=expected != 0))

    formulas: dict[str, tuple[Callable[[], ds.Tensor], Callable[[], Any], tuple[Any, ...]]] = {
        "A * (r * c)": (
            lambda: a * (row * column),
            lambda: like_m(m.data * (by_row(r) * c.take(m.indices))),
            (r, c),
        ),
        "A / sqrt(r * c)": (
            lambda: a / ds.sqrt(row * column),
            lambda: like_m(m.data / np.sqrt(by_row(r) * c.take(m.indices))),
            (r, c),
        ),
        "A / (r + c - A)": (
            lambda: a / (row + column - a),
            lambda: like_m(m.data / (by_row(r) + c.take(m.indices) - m.data)),
            (r, c),
        ),
        "(A != 0) * (W @ H)": (
            lambda: (a != 0) * (left @ right),
            lambda: like_m(sampled()),
            (w, h),
        ),
        "A / (W @ H)": (lambda: a / (left @ right), lambda: like_m(m.data / sampled()), (w, h)),
        "where(A != 0, A - W @ H, 0)": (
            lambda: ds.where(a != 0, a - left @ right, 0),
            lambda: like_m(m.data - sampled()),
            (w, h),
        ),
        "divide(A, r * c, where=mask)": (
            lambda: ds.divide(a, holed_row * column, where=mask),
            observed_over_expected,
            (r, c, mask.to_scipy()),
        ),
        "(log1p(A * s) * t).sum(0)": (
            lambda: (ds.log1p(a * row) * column).sum(0),
            lambda: like_m(np.log1p(m.data * by_row(r)) * c.take(m.indices)).sum(0),
            (r, c),
        ),
    }
    for name, (formula, by_hand, others) in formulas.items():
        expected, ours = by_hand(), partial(lambda build: build().compute(), formula)
        check = partial(_check, expected)
        times = race({"ours": Contender(ours, check), "": Contender(by_hand, check)}, rounds, 0)
        added, held = added_peak(ours) or 0, sum(map(_bytes, (m, *others)))
        # The result shares the indices of A, so only its values are counted.
        result = expected.data.nbytes
        peak = f"+{format_bytes(added)}, {(held + max(added, result)) / (held + result):.2f}x"
        yield [
            f"`{name}`",
            *times.values(),
            f"{times[''].median / times['ours'].median:.1f}x",
            peak,
        ]


def _layer_row(rounds: int) -> list[object]:
    shape, channels = (1, 4000, 4000), 32
    coords = scattered_sites(shape, 200_000)
    features, mean, variance = dense(coords.shape[1], channels), dense(channels), dense(channels)
    y = (ds.from_sites(coords, features, (*shape, channels)) + 0.25).compute()
    sites = ds.from_sites(coords, np.ones((coords.shape[1], 1), bool), (*shape, 1)).compute()
    expected = np.maximum((features + 0.25 - mean) / np.sqrt(variance), 0)

    def layer(after_step: Callable[[ds.Tensor], ds.Tensor]) -> Any:
        normalised = after_step(ds.batch_norm(y, mean, variance, eps=0, layout="NHWC"))
        return (after_step(ds.relu(normalised)) * sites).compute()

    def check(result: ds.Tensor) -> None:
        expect(result.nnz == np.count_nonzero(expected), "a layer has the wrong entries")
        _check(expected, result[tuple(coords)])

    ways: dict[str, Any] = {"fused": lambda x: x, "apart": ds.Tensor.compute}
    times = race({name: Contender(partial(layer, x), check) for name, x in ways.items()}, rounds, 0)
    ratio = times["apart"].median / times["fused"].median
    name = "`relu(batch_norm(y)) * sites`, 200,000 sites of 32 channels"
    return [name, times["fused"], f"its steps apart, {times['apart']}", f"{ratio:.1f}x"]


def _regrid_row(rounds: int, folder: Path) -> list[object]:
    job, ours, plain = JOBS["regrid"], folder / "ours", folder / "plain"
    job.save(job.base_size, file := folder / job.file)
    plain.mkdir()
    runs = {
        "plain": partial(plain_regrid.main, file, plain),
        "ours": partial(regrid.main, [str(file), "--into", str(ours)]),
    }
    for run in runs.values():
        run()
    contenders = {x: Contender(run, lambda _: job.check(ours, plain)) for x, run in runs.items()}
    times = race(contenders, rounds)
    name = f"examples/regrid.py, {file.stat().st_size / 1e6:,.0f} MB from file to file"
    ratio = times["plain"].median / times["ours"].median
    return [name, times["ours"], f"the plain script, {times['plain']}", f"{ratio:.1f}x"]


def run(rounds: int) -> None:
    title = f"{_SIDE * _PER_ROW:,} entries, {_SIDE:,} square, rank {_RANK}"
    columns = ["formula", "dsparse", "SciPy by hand", "SciPy / ours", "our peak"]
    print_table(title, columns, _formula_rows(rounds))
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        rows = [_layer_row(rounds), _regrid_row(rounds, Path(folder))]
    print_table("Chains in programs", ["work", "dsparse", "against", "theirs / ours"], rows)
