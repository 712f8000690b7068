"""Ultra-sparse conv2d against spconv."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import dsparse as ds
from bench import inputs
from bench.harness import Contender, expect, print_table, race
from bench.inputs import Array

# (images, side, active sites, channels, filters). On a CPU, spconv is wrong beyond 2^31 cells.
_IMAGES = {
    "46,000^2 at 1e-5, 1 -> 16": (1, 46_000, 21_160, 1, 16),
    "46,000^2 at 1e-4, 1 -> 16": (1, 46_000, 211_600, 1, 16),
    "8 x 10,000^2 at 1e-4, 2 -> 16": (8, 10_000, 80_000, 2, 16),
}


def _reference(sites: Array, features: Array, weight: Array, side: int) -> tuple[Array, Array]:
    """3 x 3 with padding 1, by adding up each tap's share: sorted site ids and their values."""
    ids, values = [], []
    for r, s in np.ndindex(3, 3):
        p, q = sites[1] + 1 - r, sites[2] + 1 - s
        inside = (np.minimum(p, q) >= 0) & (np.maximum(p, q) < side)
        ids.append(((sites[0] * side + p) * side + q)[inside])
        values.append(features[inside] @ weight[r, s])
    distinct, places = np.unique(np.concatenate(ids), return_inverse=True)
    sums = np.zeros((len(distinct), weight.shape[-1]), np.float32)
    np.add.at(sums, places, np.concatenate(values))
    return distinct, sums


def _contenders(
    images: int, side: int, count: int, channels: int, filters: int
) -> dict[str, Contender]:
    rng = np.random.default_rng(0)
    sites = inputs.scattered_sites((images, side, side), count)
    features = 1 - rng.random((sites.shape[1], channels), np.float32)
    weight = 1 - rng.random((3, 3, channels, filters), np.float32)
    expected_ids, expected = _reference(sites, features, weight, side)

    def check(name: str, coords: Array, values: Array) -> None:
        ids = np.ravel_multi_index(tuple(coords), (images, side, side))
        ascending = np.argsort(ids)
        same_sites = np.array_equal(ids[ascending], expected_ids)
        expect(same_sites and np.allclose(values[ascending], expected, 1e-5), f"{name} is wrong")

    x, w = ds.from_sites(sites, features, (images, side, side, channels)), ds.asarray(weight)
    contenders = {
        "dsparse": Contender(
            lambda: ds.conv2d(x, w, padding=1, layout="NHWC").compute(),
            lambda y: check("dsparse", *y.to_sites()),
        )
    }
    try:
        import spconv.pytorch as spconv
        import torch
    except ImportError:
        return contenders

    layer = spconv.SparseConv2d(channels, filters, 3, padding=1, bias=False).eval()
    layer.weight.data = torch.from_numpy(weight.transpose(3, 0, 1, 2).copy())
    resident = torch.from_numpy(features), torch.from_numpy(sites.T.astype(np.int32, order="C"))
    cores = torch.get_num_threads()

    def convolve(threads: int) -> Any:
        torch.set_num_threads(threads)
        with torch.no_grad():
            y = layer(spconv.SparseConvTensor(*resident, [side, side], images))
        torch.set_num_threads(cores)
        return y

    def check_one_thread(_: Any) -> None:
        # On several CPU threads spconv races and gets a few sites wrong; it is timed all the same.
        y = convolve(1)
        check("spconv", y.indices.numpy().T, y.features.numpy())

    contenders["spconv"] = Contender(lambda: convolve(cores), check_one_thread)
    contenders["spconv, 1 thread"] = Contender(lambda: convolve(1), check_one_thread)
    return contenders


_NAMES = ("dsparse", "spconv", "spconv, 1 thread")


def _rows(rounds: int) -> Iterator[list[object]]:
    for label, sizes in _IMAGES.items():
        times = race(_contenders(*sizes), rounds)
        peers = [time.median for name, time in times.items() if name != "dsparse"]
        ratio = f"{min(peers) / times['dsparse'].median:.1f}x" if peers else ""
        yield [label, *(times.get(name, "not installed") for name in _NAMES), ratio]


def run(rounds: int) -> None:
    print_table("conv2d, 3 x 3, float32", ["image", *_NAMES, "fastest peer / ours"], _rows(rounds))
