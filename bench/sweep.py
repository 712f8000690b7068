"""Density from 1e-7 to 1: the automatic format and method against each forced one."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

import dsparse as ds
from bench import inputs
from bench.checks import convolution_check, product_check
from bench.harness import Contender, print_table, race
from dsparse.interop.export import gather
from dsparse.nodes.sources.resident import InMemory
from dsparse_blocks.core.block import Format
from dsparse_blocks.core.formats import convert

_DENSITIES = (1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.2, 0.35, 0.6, 1)
_FORMATS: tuple[Format, ...] = ("hypersparse", "csr", "dense")

# Sizes shrink as density grows, so that each job takes some tens of milliseconds.
_PRODUCTS, _SITES, _MAX_DENSE = 2e6, 60_000, 1 << 23


def _row(
    label: str, jobs: Mapping[str, Callable[[], Any]], check: Any, rounds: int
) -> list[object]:
    times = race({name: Contender(job, check) for name, job in jobs.items()}, rounds, 0, 3)
    automatic = times.pop("auto")
    forced = ", ".join(f"{name} {timing.median * 1000:,.0f}" for name, timing in times.items())
    return [label, automatic, forced, f"{automatic.median / min(times.values()).median:.2f}"]


def _in_format(tensor: ds.Tensor, wanted: Format) -> ds.Tensor:
    return ds.Tensor(InMemory.of_block(convert(gather(tensor._node)[0], wanted)))


def _multiplied(a: ds.Tensor, b: ds.Tensor) -> Any:
    return (a @ b).compute()


def _products(by_dense: bool, rounds: int) -> Iterator[list[object]]:
    for density in _DENSITIES:
        side = int(
            (_PRODUCTS / 4 / density) ** 0.5 if by_dense else (_PRODUCTS / density**2) ** (1 / 3)
        )
        side = min(max(side, 1200), 10**6)
        a = ds.asarray(ds.random((side, side), density, seed=0).to_scipy())
        b = ds.asarray(inputs.dense(side, 64)) if by_dense else a
        sides = {
            form: _in_format(a, form)
            for form in _FORMATS
            if form != "dense" or side**2 <= _MAX_DENSE
        }
        jobs = {
            name: partial(_multiplied, left, b if by_dense else left)
            for name, left in ({"auto": a} | sides).items()
        }
        yield _row(f"{density:g}, {side:,} square", jobs, product_check(a, b), rounds)


def _convolutions(channels: int, filters: int, rounds: int) -> Iterator[list[object]]:
    weight = inputs.dense(3, 3, channels, filters, dtype="f4")
    for density in _DENSITIES:
        side = max(int((_SITES / density) ** 0.5), 512)
        sites = ds.random((1, side, side), density, seed=0).to_coo()[0]
        x = ds.from_sites(
            sites, np.ones((sites.shape[1], channels), "f4"), (1, side, side, channels)
        )

        def convolved(method: Any, x: ds.Tensor = x) -> Any:
            return ds.conv2d(x, weight, padding=2, layout="NHWC", method=method).compute()

        methods = ["auto", "direct", "im2col", *["dense"] * (side**2 <= _MAX_DENSE / 4)]
        jobs = {method: partial(convolved, method) for method in methods}
        yield _row(f"{density:g}, {side:,} square", jobs, convolution_check(x, weight), rounds)


def run(rounds: int) -> None:
    sweeps = {
        "A @ A": _products(False, rounds),
        "A @ 64 dense columns": _products(True, rounds),
        "conv2d, 1 -> 16": _convolutions(1, 16, rounds),
        "conv2d, 32 -> 32": _convolutions(32, 32, rounds),
    }
    columns = ["density", "automatic", "forced, ms", "automatic / best"]
    tables = [print_table(title, columns, rows) for title, rows in sweeps.items()]
    summary = (
        [f"{density:g}", *(row[-1] for row in rows)]
        for density, *rows in zip(_DENSITIES, *tables, strict=True)
    )
    print_table("The automatic choice's time over the best", ["density", *sweeps], summary)
