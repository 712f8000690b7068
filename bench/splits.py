"""The automatic split against each forced one, on threads and on two workers."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import dask

import dsparse as ds
from bench.checks import convolution_check, product_check
from bench.harness import Contender, print_table, race, two_workers
from bench.inputs import banded, block_diagonal, dense, rmat, scattered_sites, uniform

PRODUCT_SPLITS = ("rows", "columns", "inner", "grid")
CONVOLUTION_SPLITS = ("batch", "space", "filters")


def _both(matrix: Any, left: str = "", right: str = "", **options: Any) -> tuple[Any, Any]:
    a = ds.asarray(matrix, **options).persist()
    return a.T if left else a, a.T if right else a


def _images(images: int, side: int, sites: int, channels: int, filters: int) -> tuple[Any, Any]:
    coords = scattered_sites((images, side, side), sites)
    features, shape = dense(coords.shape[1], channels, dtype="f4"), (images, side, side, channels)
    weight = dense(filters, channels, 3, 3, dtype="f4")  # stored as PyTorch stores it
    return ds.from_sites(coords, features, shape), weight.transpose(2, 3, 1, 0)


_PRODUCTS: dict[str, Callable[[], tuple[Any, Any]]] = {
    "tall x small": lambda: (uniform(10**6, 20_000, 6), uniform(20_000, 5000, 6)),
    "uniform A @ A": lambda: _both(uniform(10**6, 10**6, 4)),
    "power-law A @ A": lambda: _both(rmat(15)),
    "A @ A.T": lambda: _both(uniform(500_000, 500_000, 5), right="T"),
    "X.T @ X": lambda: _both(uniform(400_000, 300, 20), left="T"),
    "few long rows x tall": lambda: (uniform(8, 2 * 10**6, 10**6), uniform(2 * 10**6, 1000, 8)),
    "A @ v": lambda: (uniform(2 * 10**6, 10**6, 12), dense(10**6)),
    "v @ A": lambda: (dense(2 * 10**6), uniform(2 * 10**6, 50_000, 12)),
    "sparse x dense": lambda: (uniform(500_000, 100_000, 12), dense(100_000, 32)),
    "small x wide, by columns": lambda: (uniform(5000, 20_000, 24), uniform(10**6, 20_000, 6).T),
    "dense x wide, by columns": lambda: (dense(32, 100_000), uniform(500_000, 100_000, 12).T),
    "dense rows x square": lambda: (dense(32, 200_000), uniform(200_000, 200_000, 10)),
    "few dense rows x wide": lambda: (dense(12, 700), uniform(700, 300_000, 4300)),
    "tall by columns x few dense": lambda: (uniform(700, 300_000, 4300).T, dense(700, 12)),
    "tiny x huge": lambda: (uniform(20, 2 * 10**6, 5), uniform(2 * 10**6, 2 * 10**6, 12)),
    "dense x dense": lambda: (dense(2000, 2000), dense(2000, 2000)),
    "banded A @ A": lambda: _both(banded(2 * 10**6, 4, 50), chunks=(250_000, -1)),
    "block-diagonal A @ A": lambda: _both(block_diagonal(4 * 10**6, 2, 8), chunks=500_000),
}
_CONVOLUTIONS: dict[str, Callable[[], tuple[Any, Any]]] = {
    "many small images": partial(_images, 8192, 32, 400_000, 4, 16),
    "one huge image": partial(_images, 1, 100_000, 500_000, 1, 16),
    "tiny image, many filters": partial(_images, 1, 7, 500, 1024, 2048),
}


def _row(
    label: str, make: Callable[..., ds.Tensor], check: Any, splits: tuple[str, ...], rounds: int
) -> list[object]:
    contenders = {
        split: Contender(lambda split=split: make(split=split).persist(), check)  # type: ignore[misc]
        for split in ("auto", *splits)
    }
    times = race(contenders, rounds, settle=0.1, hopeless=2)
    best = min(splits, key=lambda split: times[split].median)
    chosen = make().explain().steps[-1].split
    forced = ", ".join(f"{split} {times[split].median * 1000:,.0f}" for split in splits)
    return [
        label,
        chosen,
        times["auto"],
        forced,
        best,
        f"{times['auto'].median / times[best].median:.2f}",
    ]


def _rows(rounds: int) -> Iterator[list[object]]:
    only = os.environ.get("BENCH_ONLY", "")
    for label, make in _PRODUCTS.items():
        if only in label:
            a, b = (ds.asarray(side).persist() for side in make())
            yield _row(label, partial(ds.matmul, a, b), product_check(a, b), PRODUCT_SPLITS, rounds)
    for label, make in _CONVOLUTIONS.items():
        if only in label:
            x, weight = make()
            convolve = partial(
                ds.conv2d, x.persist(), ds.asarray(weight).persist(), padding=2, layout="NHWC"
            )
            yield _row(label, convolve, convolution_check(x, weight), CONVOLUTION_SPLITS, rounds)


def run(rounds: int) -> None:
    columns = ["job", "chosen", "automatic", "forced, ms", "best", "automatic / best"]
    threads = print_table("Splits on threads", columns, _rows(rounds))
    with two_workers() as client, dask.config.set(scheduler=client):
        workers = print_table("Splits on two workers", columns, _rows(rounds))
    summary = (
        [rows[0][0], *(f"{chosen}: {ratio}" for _, chosen, *_, ratio in rows)]
        for rows in zip(threads, workers, strict=True)
    )
    title = "The chosen split, and its time over the best"
    print_table(title, ["job", "on threads", "on two workers"], summary)
