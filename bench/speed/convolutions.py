"""The workloads that are convolutions: 3 x 3 in float32 with padding 1, and a filter over a map."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.signal
import scipy.sparse as sp

import dsparse as ds
from bench import inputs
from bench.inputs import Array
from bench.speed import systemds
from bench.speed.case import OURS, Case, Entrant, Workload
from dsparse.cli.demo.data import particle_tracks

Shape = tuple[int, int, int]  # images, rows and columns

# PyTorch is timed only if the dense result has at most this many cells.
_MAX_DENSE = 1 << 28


def _reference(sites: Array, features: Array, weight: Array, shape: Shape) -> tuple[Array, Array]:
    """The output's ascending site ids and their values, summed a tap at a time."""
    ids, values = [], []
    for r, s in np.ndindex(3, 3):
        p, q = sites[1] + 1 - r, sites[2] + 1 - s
        inside = (np.minimum(p, q) >= 0) & (p < shape[1]) & (q < shape[2])
        ids.append(((sites[0] * shape[1] + p) * shape[2] + q)[inside])
        values.append(features[inside] @ weight[r, s])
    distinct = np.unique(np.concatenate(ids))
    sums = np.zeros((len(distinct), weight.shape[-1]), np.float32)
    for tap_ids, tap_values in zip(ids, values, strict=True):
        sums[np.searchsorted(distinct, tap_ids)] += tap_values
    return distinct, sums


def _spconv(
    sites: Array, features: Array, weight: Array, shape: Shape, is_masked: bool, threads: int | None
) -> Entrant:
    import spconv.pytorch as spconv
    import torch

    kind = spconv.SubMConv2d if is_masked else spconv.SparseConv2d
    layer, cores = kind(*weight.shape[2:], 3, padding=1, bias=False).eval(), torch.get_num_threads()
    layer.weight.data = torch.from_numpy(weight.transpose(3, 0, 1, 2).copy())
    resident = torch.from_numpy(features), torch.from_numpy(sites.T.astype(np.int32, order="C"))

    def convolve(count: int) -> Any:
        torch.set_num_threads(count)
        with torch.no_grad():
            y = layer(spconv.SparseConvTensor(*resident, list(shape[1:]), shape[0]))
        torch.set_num_threads(cores)
        return y

    def on_one_thread(_: Any) -> tuple[Array, Array]:
        # On several CPU threads spconv races and gets a few sites wrong; it is timed all the same.
        y = convolve(1)
        return y.indices.numpy().T, y.features.numpy()

    return Entrant(partial(convolve, threads or cores), on_one_thread)


def _pytorch(
    sites: Array, features: Array, weight: Array, shape: Shape, is_masked: bool, last: bool
) -> Entrant:
    import torch

    dense = np.zeros((*shape, features.shape[1]), np.float32)
    dense[tuple(sites)] = features
    x, w = torch.from_numpy(dense).permute(0, 3, 1, 2), torch.from_numpy(weight).permute(3, 2, 0, 1)
    layout = torch.channels_last if last else torch.contiguous_format
    x, w, mask = (
        x.contiguous(memory_format=layout),
        w.contiguous(memory_format=layout),
        x.any(1, True),
    )

    def convolve() -> Any:
        y = torch.nn.functional.conv2d(x, w, padding=1)
        return y.mul_(mask) if is_masked else y

    def to_sites(y: Any) -> tuple[Array, Array]:
        values = y.permute(0, 2, 3, 1).numpy()
        occupied = np.nonzero(values.any(axis=-1))
        return np.array(occupied), values[occupied]

    return Entrant(convolve, to_sites)


def _case(
    make: Callable[[], Array], shape: Shape, channels: int, filters: int, is_masked: bool = False
) -> Case:
    rng, sites = np.random.default_rng(0), make()
    features = 1 - rng.random((sites.shape[1], channels), np.float32)
    weight = 1 - rng.random((3, 3, channels, filters), np.float32)
    ids, expected = _reference(sites, features, weight, shape)
    if is_masked:
        kept = np.searchsorted(ids, np.ravel_multi_index(tuple(sites), shape))
        ids, expected = ids[kept], expected[kept]

    def check(result: tuple[Array, Array]) -> bool:
        site_ids = np.ravel_multi_index(tuple(result[0]), shape)
        ascending = np.argsort(site_ids)
        return np.array_equal(site_ids[ascending], ids) and np.allclose(
            result[1][ascending], expected, 1e-5
        )

    def ours() -> Entrant:
        x, w = ds.from_sites(sites, features, (*shape, channels)), ds.asarray(weight)
        mask = x.any(axis=-1, keepdims=True).persist() if is_masked else None
        return Entrant(
            lambda: ds.conv2d(x, w, padding=1, layout="NHWC", mask=mask).compute(),
            ds.Tensor.to_sites,
            (x, w) if mask is None else (x, w, mask),
        )

    peer_arguments, cells = (sites, features, weight, shape, is_masked), int(np.prod(shape))
    entrants: dict[str, Callable[[], Entrant]] = {OURS: ours}
    if len(features) < cells:
        entrants |= {
            "spconv": partial(_spconv, *peer_arguments, None),
            "spconv, 1 thread": partial(_spconv, *peer_arguments, 1),
        }
    if cells * filters <= _MAX_DENSE:
        entrants |= {
            "PyTorch": partial(_pytorch, *peer_arguments, False),
            "PyTorch, channels last": partial(_pytorch, *peer_arguments, True),
        }
    pairs = len(features) * (3 if is_masked else 9)  # a track's site has two neighbours or so
    case = Case(
        check, entrants, features.nbytes + expected.nbytes, 2 * pairs * channels * filters, "f4"
    )
    if channels == 1 and cells // shape[0] * filters < 2**31:  # SystemDS: one image a matrix row
        x = sp.coo_array(
            (features[:, 0], (sites[0], sites[1] * shape[2] + sites[2])),
            (shape[0], cells // shape[0]),
        )
        expression = (
            f"conv2d(A, B, input_shape=[{shape[0]}, 1, {shape[1]}, {shape[2]}], "
            f"filter_shape=[{filters}, 1, 3, 3], stride=[1, 1], padding=[1, 1])"
        )
        operands = {"A": x, "B": weight.reshape(9, filters).T}
        case.apart = {
            "SystemDS": partial(
                systemds.seconds_of, expression, operands, expected.sum(dtype=float)
            )
        }
    return case


def _tracks(side: int, density: float) -> Array:
    coords = particle_tracks(side, int(side * side * density / 400), seed=0)[0]
    return np.vstack([0 * coords[0], coords])


def _events(shape: Shape, density: float) -> Array:
    """Pixels along the edges of moving discs, and a fifth as noise."""
    rng, count = np.random.default_rng(0), int(np.prod(shape) * density * 1.2)
    centres = rng.random((3, 12 * shape[0])) * np.array(shape)[:, None]
    disc, angle = rng.integers(0, centres.shape[1], count), rng.random(count) * 2 * np.pi
    radius = 20 + disc % 5 * 15 + rng.normal(0, 2, count)
    points = centres[:, disc] + radius * np.array([0 * angle, np.sin(angle), np.cos(angle)])
    points[:, ::5] = rng.random(points[:, ::5].shape) * np.array(shape)[:, None]
    return np.unique(points.astype(np.int64) % np.array(shape)[:, None], axis=1)


def _every_site(shape: Shape) -> Array:
    return np.indices(shape).reshape(3, -1)


def _map() -> Case:
    side, kernel = 4000, inputs.dense(11, 11)
    x = sp.random_array((side, side), density=1e-3, format="csr", rng=0)
    expected = scipy.signal.oaconvolve(x.toarray(), kernel, "same")

    def ours() -> Entrant:
        a, k = ds.asarray(x), ds.asarray(kernel)
        return Entrant(lambda: ds.convolve(a, k).compute(), ds.Tensor.to_scipy, (a, k))

    def toeplitz(method: str) -> Entrant:
        from sparse_convolution import Toeplitz_convolution2d

        convolve, matrix = (
            Toeplitz_convolution2d(x.shape, kernel, "same", method=method),
            sp.csr_matrix(x),
        )
        return Entrant(lambda: convolve(matrix, batching=False))

    def check(result: Any) -> bool:
        return bool(np.allclose(sp.csr_array(result).toarray(), expected))

    entrants: Any = {
        f"sparse-convolution, {method}": partial(toeplitz, method)
        for method in ("direct", "gather_scatter", "lazy")
    }
    return Case(check, {OURS: ours} | entrants, 12 * 122 * x.nnz, 2 * 121 * x.nnz, float)


def workloads() -> Iterator[Workload]:
    # On a CPU, spconv is wrong beyond 2^31 cells.
    for shape in ((1, 46_000, 46_000), (20, 10_000, 10_000)):
        sites = partial(inputs.scattered_sites, shape, int(np.prod(shape) * 1e-5))
        name = f"{shape[0]} x {shape[1]:,}^2 at 1e-5, 1 -> 16"
        yield Workload(
            "conv2d, ultra-sparse", name, 15, partial(_case, sites, shape, 1, 16), shape[0] == 1
        )
    for kind, target in (("ordinary", 10), ("submanifold", 5)):
        make = partial(
            _case, partial(_tracks, 2048, 0.01), (1, 2048, 2048), 16, 32, kind != "ordinary"
        )
        yield Workload("conv2d, tracks", f"2,048^2 at 1%, 16 -> 32, {kind}", target, make)
    shape = (16, 480, 640)
    make = partial(_case, partial(_events, shape, 0.03), shape, 2, 16)
    yield Workload("conv2d, events", "16 x 480 x 640 at 3%, 2 -> 16", 6, make)
    make = partial(_case, partial(_every_site, (8, 256, 256)), (8, 256, 256), 32, 32)
    yield Workload("conv2d, dense", "8 x 256^2, 32 -> 32", 0.9, make)
    yield Workload("map filter", "11 x 11 over 4,000^2 at 1e-3", 3, _map)
