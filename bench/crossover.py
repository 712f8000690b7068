"""Everyday calls against SciPy as a matrix grows: the size from which dsparse is faster."""

import importlib.util
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import scipy.sparse as sp

import dsparse as ds
from bench.harness import print_table
from bench.inputs import Array, dense, uniform
from bench.loops import Work, compare

_SIZES = (10**3, 10**4, 10**5, 10**6, 4 * 10**6)
_ENTRIES_A_ROUND = 10**7  # small calls are repeated until they have gone through this many
_MEAN = "geometric mean"


def _normalised_rows(matrix: Any) -> Any:
    """The quickest way in SciPy: it shares the indices and skips a product by a diagonal."""
    values = matrix.data / np.repeat(abs(matrix).sum(axis=1), np.diff(matrix.indptr))
    return sp.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def _calls(entries: int) -> Iterator[Work]:
    side = entries // 10
    m = uniform(side, side, 10)
    a = ds.asarray(m)
    pairs: dict[str, tuple[Callable[[Array], Any], Callable[[Array], Any]]] = {
        "A @ v": (lambda v: (a @ v).to_numpy(), lambda v: m @ v),
        "A.T @ v": (lambda v: (a.T @ v).to_numpy(), lambda v: m.T @ v),
        "A @ A": (lambda _: (a @ a).compute(), lambda _: m @ m),
        "A + A.T": (lambda _: (a + a.T).compute(), lambda _: m + m.T),
        "column sums": (lambda _: a.sum(axis=0).to_numpy(), lambda _: m.sum(axis=0)),
        "log1p(2 * A) / 2": (
            lambda _: (ds.log1p(2 * a) / 2).compute(),
            lambda _: (2 * m).log1p() / 2,
        ),
        "row normalisation": (
            lambda _: ds.normalize(a, axis=1, ord=1).compute(),
            lambda _: _normalised_rows(m),
        ),
        "transposing to CSR": (lambda _: a.T.to_scipy(), lambda _: m.T.tocsr()),
    }
    vectors = dense(min(_ENTRIES_A_ROUND // entries, 200), side)

    def repeated(call: Callable[[Array], Any], count: int) -> Callable[[], Any]:
        def run() -> Any:
            for vector in vectors[:count]:
                result = call(vector)
            return result

        return run

    for name, (ours, theirs) in pairs.items():
        count = max(len(vectors) // (5 if name == "A @ A" else 1), 1)
        yield Work(name, repeated(ours, count), repeated(theirs, count), count)


def _write_chart(ratios: dict[str, list[float]], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure((9, 4), layout="constrained")
    axes = figure.subplots()
    for name, line in ratios.items():
        style: Any = {"color": "black", "linewidth": 3} if name == _MEAN else {"linewidth": 1}
        axes.loglog(_SIZES, line, label=name, **style)
    axes.axhline(1, color="grey", linestyle="--")
    axes.set_yticks([0.125, 0.25, 0.5, 1, 2, 4])
    axes.minorticks_off()
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_major_formatter("{x:g}x")
    axes.set(xlabel="entries in the matrix", ylabel="SciPy's time / dsparse's")
    figure.legend(loc="outside right center", frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})


def run(rounds: int, folder: Path) -> None:
    ratios: dict[str, list[float]] = {}
    cells: dict[str, list[str]] = {}
    for entries in _SIZES:
        for work in _calls(entries):
            ratio, (_, ours, _, shown) = compare(work, rounds)
            ratios.setdefault(work.name, []).append(ratio)
            cells.setdefault(work.name, []).append(f"{shown} ({ours})")
    ratios[_MEAN] = [geometric_mean(column) for column in zip(*ratios.values(), strict=True)]
    cells[_MEAN] = [f"{ratio:.2f}x" for ratio in ratios[_MEAN]]
    columns = ["call", *(f"{entries:,} entries" for entries in _SIZES)]
    print_table("SciPy's time over ours", columns, ([name, *row] for name, row in cells.items()))
    if importlib.util.find_spec("matplotlib"):
        _write_chart(ratios, folder / "crossover.svg")
