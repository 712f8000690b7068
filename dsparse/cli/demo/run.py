"""The demo's jobs: a convolution and a product, both far too large to be dense."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import dsparse as ds
from dsparse.cli.demo.check import Reference, check, convolution_reference, square_reference
from dsparse.cli.demo.data import community_links, particle_tracks
from dsparse.cli.report import dense_bytes, format_seconds, tensor_table
from dsparse_blocks.core.dtypes import Array
from dsparse_blocks.core.memory import format_bytes

SIDE, TRACKS, FILTERS = 100_000, 800, 4
NODES, COMMUNITIES = 10**9, 1_000

_CROP = 256
_SEED, _WARM_UP_SEED = 0, 1


class _Job(NamedTuple):
    title: str
    code: str
    inputs: dict[str, ds.Tensor]
    build: Callable[[], ds.Tensor]
    reference: Reference


def _around(centre: int, size: int) -> Array:
    return np.arange(max(centre - _CROP // 2, 0), min(centre + _CROP // 2, size))


def _convolution(seed: int) -> _Job:
    coords, energy = particle_tracks(SIDE, TRACKS, seed)
    filters = np.random.default_rng(seed).standard_normal((FILTERS, 1, 3, 3), np.float32)
    first = np.zeros_like(coords)  # image and channel
    x = ds.from_coo(np.vstack([first, coords]), energy, (1, 1, SIDE, SIDE)).persist()
    w = ds.asarray(filters)
    row, column = coords[:, len(energy) // 2]
    return _Job(
        f"Convolve {TRACKS:,} particle tracks on a canvas of {SIDE:,} x {SIDE:,} pixels",
        'result = ds.conv2d(x, w, padding="same")',
        {"x": x, "w": w},
        lambda: ds.conv2d(x, w, padding="same"),
        convolution_reference(coords, energy, filters, _around(row, SIDE), _around(column, SIDE)),
    )


def _product(seed: int) -> _Job:
    coords, weights = community_links(NODES, COMMUNITIES, seed)
    a = ds.from_coo(coords, weights, (NODES, NODES)).persist()
    nearby = _around(coords[0, len(weights) // 2], NODES)
    return _Job(
        f"Multiply an ultra-sparse matrix: the two-step paths in a graph of {NODES:,} ids",
        "result = ds.matmul(a, a)",
        {"a": a},
        lambda: ds.matmul(a, a),
        square_reference(coords, weights, nearby, nearby),
    )


def _show(job: _Job, progress: bool) -> None:
    started = time.perf_counter()
    lazy = job.build()
    plan = lazy.explain()
    result = lazy.persist(progress=progress)
    seconds = time.perf_counter() - started
    print(f"\n{job.title}\n{'=' * len(job.title)}\n\n    {job.code}\n\n{plan}\n")
    print(tensor_table({**job.inputs, "result": result}))
    print(f"\nTime:    {format_seconds(seconds)} to plan and compute, after the warm-up")
    print(
        f"Memory:  {format_bytes(result.nbytes)} for the result, "
        f"against {format_bytes(dense_bytes(result))} if it were dense"
    )
    print(f"Check:   {check(result, job.reference)}", flush=True)


def run_demo(progress: bool) -> None:
    """Run and print both jobs. Raises `CheckError` if a result is wrong."""
    jobs = (_convolution, _product)
    print("Warming up. A first run compiles the kernels, which can take a minute.", flush=True)
    for make in jobs:
        # The same sizes compile the same kernels; another seed stops a cluster reusing results.
        make(_WARM_UP_SEED).build().persist(progress=progress)
    for make in jobs:
        _show(make(_SEED), progress)
