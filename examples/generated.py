"""Data for the scripts when they are given no file. The largest kinds are lazy.

Tasks use only local functions, which pickle by value, so workers need no copy of this folder.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import dsparse as ds

Array = NDArray[Any]


def names(count: int, seed: int = 0) -> list[str]:
    """Company-like names, from words whose frequencies follow a power law."""
    rng = np.random.default_rng(seed)
    syllables = [a + b + c for a in "bcdfghklmnprstvwz" for b in "aeiou" for c in ("", *"lnrst")]
    drawn = (rng.integers(0, len(syllables), rng.integers(1, 4)) for _ in range(30_000))
    words = np.array(["".join([syllables[place] for place in spelling]) for spelling in drawn])
    picks = (len(words) * rng.random((count, 3)) ** 3).astype(int)
    endings = rng.choice(["inc", "ltd", "group", "holdings", "", "", "", ""], count)
    return [
        " ".join([*name_words[: 2 + n % 2], end]).strip()
        for n, (name_words, end) in enumerate(zip(words[picks], endings, strict=True))
    ]


def counts(cells: int, genes: int = 20_000) -> ds.Tensor:
    """Cells by genes, about 5% non-zero. There are 12 cell types, and depths from zero up."""
    rng = np.random.default_rng(0)
    rates = rng.lognormal(-0.5, 1, genes) * rng.lognormal(0, 0.6, (12, genes))

    def drawn(chance: Array, cell: Array, gene: Array) -> Any:
        depth = 2 * np.sqrt(cell * 0.618034 % 1)
        return np.floor(-np.log(chance) * depth * rates[cell % len(rates), gene])

    return ds.map_entries(ds.random((cells, genes), 0.15, seed=0), drawn, "float32")


def field(steps: int, rows: int = 360, columns: int = 720) -> Any:
    """A `dask.array` of waves that travel, with NaN for land and for drifting cloud."""
    import dask.array as da

    def waves(steps: Array) -> Any:
        y, x = np.linspace(0, 9, rows, dtype="f4")[:, None], np.linspace(0, 18, columns, dtype="f4")
        phase = steps.astype("f4")[:, None, None] / 7
        is_hidden = (np.sin(y) * np.cos(x) > 0.4) | (np.sin(5 * y + phase) * np.sin(7 * x) > 0.7)
        return np.where(is_hidden, np.nan, 15 + 10 * np.cos(y) * np.sin(x - phase))

    time = da.arange(steps, chunks=16)
    return time.map_blocks(waves, new_axis=[1, 2], chunks=(*time.chunks, rows, columns), dtype="f4")


def edges(nodes: int) -> ds.Tensor:
    """A directed graph: communities of 32 nodes, and from each node an edge to anywhere."""
    nodes += -nodes % 32
    rng, sources = np.random.default_rng(0), np.arange(nodes).repeat(9)
    targets = sources // 32 * 32 + rng.integers(0, 32, len(sources))
    targets[::9] = rng.integers(0, nodes, nodes)
    return ds.from_coo((sources, targets), True, (nodes, nodes))


def loop_anchors(bins: int) -> tuple[Array, Array]:
    """The rows and columns at which `contacts` has its loops."""
    rows = np.arange(20, bins - 200, 50)
    return rows, rows + 30 + rows * 37 % 149


def contacts(bins: int) -> ds.Tensor:
    """A symmetric Hi-C map: counts that fall with distance, a few anywhere, and loops."""
    reach = min(300, bins)
    by_distance = ds.map_entries(
        ds.random((bins, reach), 0.5, seed=0),
        lambda chance, _, distance: np.floor(-np.log(chance) * 60 / (distance + 1)),
        "int32",
    )
    # Flattening rows that are one cell too long, and reshaping, shifts row i right by i cells.
    sheared = ds.pad(by_distance, [(0, 0), (0, bins + 1)]).ravel()
    near = sheared[: bins * (bins + reach)].reshape(bins, -1)[:, :bins]
    spot = np.outer(*2 * [np.array([1, 2, 3, 2, 1], "int32")])
    loops = ds.convolve(ds.from_coo(loop_anchors(bins), 1, (bins, bins), dtype="int32"), spot)
    upper = near + loops + (ds.random((bins, bins), min(5 / bins, 1), seed=1) != 0)
    return upper + upper.T


def events(frames: int, height: int = 240, width: int = 320) -> dict[str, Array]:
    """A ring that circles before an event camera, and noise: 1,000 events in each 5 ms."""
    rng = np.random.default_rng(0)
    t = np.arange(1000 * frames, dtype=np.uint64) * 5
    turn, angle = (t / 300_000).astype("f4"), rng.random(len(t), "f4") * 2 * np.pi
    radius = np.where(rng.random(len(t), "f4") < 0.05, rng.random(len(t), "f4") * 0.7, 0.2)
    y, x = (
        (side / 2 + height * (0.2 * wave(turn) + radius * wave(angle)) + rng.normal(0, 1, len(t)))
        .clip(0, side - 1)
        .astype(np.uint16)
        for side, wave in ((height, np.sin), (width, np.cos))
    )
    return {
        "t": t,
        "x": x,
        "y": y,
        "p": np.sin(angle - turn) > 0,
        "shape": np.array([height, width]),
    }


def layers() -> dict[str, Array]:
    """Untrained weights for three 3 x 3 convolutions, as PyTorch lays them out."""
    rng, weights = np.random.default_rng(0), {}
    for layer, (channels, filters) in enumerate([(2, 16), (16, 16), (16, 32)]):
        weights[f"{layer}.weight"] = rng.normal(
            0, (4.5 * channels) ** -0.5, (filters, channels, 3, 3)
        )
        weights[f"{layer}.bias"] = rng.normal(0, 0.05, filters)
    return {name: array.astype("f4") for name, array in weights.items()}


def strokes(count: int, side: int) -> ds.Tensor:
    """A row for each square image, which holds one curve about three cells thick."""
    rng, along = np.random.default_rng(0), np.linspace(0, 1, 3 * side)[:, None, None]
    start, bend, end = rng.uniform(2, side - 3, (3, count, 2))
    curves = (1 - along) ** 2 * start + 2 * along * (1 - along) * bend + along**2 * end
    pen = np.indices((3, 3)).reshape(2, -1).T - 1
    cells = (curves.round().astype(int)[..., None, :] + pen) @ [side, 1]
    images = np.broadcast_to(np.arange(count)[:, None], cells.shape)
    return ds.from_coo((images.ravel(), cells.ravel()), True, (count, side**2))
