"""Each script against dense NumPy: on generated data, and from a file on a cluster."""

import csv
import gzip
import re
import subprocess
import sys
from collections import Counter

import h5py
import netCDF4
import numpy as np
import pyarrow.parquet
import pytest
import scipy.io
import scipy.ndimage
import windows
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.csgraph import connected_components

import dsparse as ds
import events
import generated
import graphs
import hic
import names
import regrid
import single_cell
import strokes
from bench.processes import measure

pytestmark = pytest.mark.slow


def run(script, into, *words):
    script.main([*map(str, words), "--into", str(into)])


@pytest.fixture(params=["generated", "file on a cluster"])
def launch(request, tmp_path):
    """Runs a script at a size, or on the file that `save` writes."""

    def launch(script, size, name, save, *words):
        if request.param == "generated":
            return run(script, tmp_path, "--size", size, *words)
        save(tmp_path / name)
        address = request.getfixturevalue("cluster").scheduler_address
        run(script, tmp_path, tmp_path / name, "--scheduler", address, *words)

    return launch


def unit_rows(dense, ord):
    return dense / np.linalg.norm(dense, ord, 1, keepdims=True).clip(min=1e-300)


def check_pca(folder, counts, min_genes, picked, components):
    cells = np.flatnonzero((counts > 0).sum(axis=1) >= min_genes)
    genes = np.flatnonzero((counts[cells] > 0).sum(axis=0) >= 3)
    logs = np.log1p(1e4 * unit_rows(counts[np.ix_(cells, genes)].astype(float), 1))
    variable = np.sort(np.argsort(-logs.var(axis=0) / logs.mean(axis=0))[:picked])
    centred = logs[:, variable] - logs[:, variable].mean(axis=0)
    u, s = (factor[..., :components] for factor in np.linalg.svd(centred, full_matrices=False)[:2])
    saved = np.load(folder / "pca.npz")
    assert len(cells) < len(counts) and len(genes) < counts.shape[1]
    assert_array_equal(saved["cells"], cells)
    assert_array_equal(saved["genes"], genes[variable])
    assert_allclose(np.linalg.norm(saved["scores"], axis=0), s, rtol=1e-5)
    assert_allclose(saved["scores"] @ saved["components"], u @ u.T @ centred, atol=1e-3)


def test_single_cell(launch, tmp_path):
    counts = generated.counts(80)
    launch(single_cell, 80, "counts.h5ad", counts.write, "--genes", 100)
    check_pca(tmp_path, counts.to_numpy(), 200, 100, 50)


def test_single_cell_on_10x_files(data, tmp_path):
    path = data / "tables/10x_v3/matrix.mtx.gz"
    run(single_cell, tmp_path, path, "--transpose", "--min-genes", 10, "--genes", 80)
    check_pca(tmp_path, scipy.io.mmread(path).toarray().T, 10, 80, 50)


def check_matches(folder, texts, threshold):
    padded = [f" {text.casefold()} " for text in texts]
    grams = [Counter(text[p : p + 3] for p in range(len(text) - 2)) for text in padded]
    columns = {gram: place for place, gram in enumerate(sorted(set().union(*grams)))}
    counts = np.zeros((len(texts), len(columns)))
    for row, gram_counts in zip(counts, grams, strict=True):
        row[[columns[gram] for gram in gram_counts]] = [*gram_counts.values()]
    x = unit_rows(counts * (1 + np.log((1 + len(texts)) / (1 + (counts > 0).sum(axis=0)))), 2)
    scores = x @ x.T - 2 * np.eye(len(texts))
    table = pyarrow.parquet.read_table(folder / "matches.parquet").to_pydict()
    actual = np.zeros_like(scores)
    actual[table["name"], table["match"]] = table["similarity"]
    assert_allclose(actual[actual != 0], scores[actual != 0], atol=1e-5)
    best = np.sort(scores * (scores >= threshold))
    assert (
        best[:, -11].any() and not best[:, -10].all()
    )  # top k and the threshold both drop matches
    best[:, :-10] = 0
    assert_allclose(np.sort(actual), best, atol=1e-5)


def saver_of(texts):
    def save(path):
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("id", "name"), *enumerate(texts)])

    return save


def test_names(launch, tmp_path):
    texts = generated.names(300)
    launch(names, 300, "names.csv", saver_of(texts), "--threshold", 0.2)
    check_matches(tmp_path, texts, 0.2)


def test_odd_names_stay_text(tmp_path):
    texts = ["", "NA", "7", "007", 'a,"b"\nc', "Straße 株式", "STRASSE 株式"]
    texts += [f"acme {'xyz' * n}" for n in range(1, 14)]
    saver_of(texts)(tmp_path / "names.csv")
    run(names, tmp_path, tmp_path / "names.csv")
    check_matches(tmp_path, texts, 0.5)


def test_names_of_listed_companies(data, tmp_path):
    with gzip.open(data / "tables/nasdaq-listed-symbols.csv.gz", "rb") as file:
        content = b"".join(file.readlines()[:400])
    (tmp_path / "some.csv.gz").write_bytes(gzip.compress(content))
    run(names, tmp_path, tmp_path / "some.csv.gz", "--column", "Security Name", "--threshold", 0.2)
    rows = csv.DictReader(content.decode().splitlines())
    check_matches(tmp_path, [row["Security Name"] for row in rows], 0.2)


def check_regridded(folder, field, rows, columns):
    """On a grid fine enough for both, each new cell is a plain mean."""
    fine = field.astype(float)
    for axis, new in ((1, rows), (2, columns)):
        fine = fine.repeat(np.lcm(field.shape[axis], new) // field.shape[axis], axis)
    cells = np.ma.masked_invalid(fine).reshape(
        len(fine), rows, -1, columns, fine.shape[2] // columns
    )
    expected = cells.mean(axis=(2, 4)).filled(np.nan)
    assert 0 < np.isnan(expected).mean() < 0.5
    assert_allclose(np.load(folder / "regridded.npy"), expected, rtol=1e-5)


def test_regrid(launch, tmp_path):
    field = generated.field(2)
    launch(
        regrid, 2, "field.zarr", lambda path: field.rechunk({0: 1}).to_zarr(path), "--grid", 48, 72
    )
    check_regridded(tmp_path, field.compute(), 48, 72)


def test_regrid_of_a_numpy_file(tmp_path):
    field = generated.field(3, 20, 30).compute()
    np.save(tmp_path / "field.npy", field)
    run(regrid, tmp_path, tmp_path / "field.npy", "--grid", 25, 12)
    check_regridded(tmp_path, field, 25, 12)


def save_weights(path, matrix, grids=(), format="NETCDF4"):
    """A (target, source) matrix as ESMF lists it: from 1, with the grids' sizes as (x, y)."""
    rows, columns = np.nonzero(matrix)
    with netCDF4.Dataset(path, "w", format=format) as file:
        file.createDimension("n_s", len(rows))
        file.createDimension("rank", 2)
        file.createVariable("row", "i4", "n_s")[:] = rows + 1
        file.createVariable("col", "i4", "n_s")[:] = columns + 1
        file.createVariable("S", "f8", "n_s", fill_value=np.nan)[:] = matrix[rows, columns]
        for name, grid in zip(("src_grid_dims", "dst_grid_dims"), grids, strict=False):
            file.createVariable(name, "i4", "rank")[:] = grid[::-1]


@pytest.mark.parametrize("writer", ["ESMF", "xESMF"])
def test_regrid_by_a_weights_file(writer, tmp_path):
    rng = np.random.default_rng(0)
    weights = unit_rows(rng.random((6, 20)) * (rng.random((6, 20)) < 0.4), 1)
    weights[[1, 5]] = 0
    field = np.stack([np.zeros((4, 5)), rng.random((4, 5))])
    expected = field.reshape(2, 20) @ weights.T
    expected[:, [1, 5]] = np.nan
    np.save(tmp_path / "field.npy", field)
    words = [tmp_path / "field.npy", "--weights", tmp_path / "weights.nc"]
    if writer == "ESMF":
        save_weights(words[-1], weights, [(4, 5), (2, 3)], "NETCDF3_CLASSIC")
    else:
        weights[[1, 5], 0] = np.nan
        save_weights(words[-1], weights)
        words += ["--grid", 2, 3]
    run(regrid, tmp_path, *words)
    assert_allclose(np.load(tmp_path / "regridded.npy"), expected.reshape(2, 2, 3), rtol=1e-12)


@pytest.mark.parametrize(
    ("grids", "words", "message"),
    [
        ([], [], "pass --grid"),
        ([], ["--grid", 2, 2], "does not map a grid"),
        ([(5, 4), (2, 3)], [], r"\[5, 4\] to \[2, 3\], not \[4, 5\]"),
        ([(4, 5), (2, 3)], ["--grid", 3, 2], r"to \[3, 2\]"),
    ],
)
def test_regrid_refuses_weights_for_other_grids(grids, words, message, tmp_path):
    np.save(tmp_path / "field.npy", np.ones((1, 4, 5)))
    save_weights(tmp_path / "weights.nc", np.eye(6, 20), grids)
    with pytest.raises(SystemExit, match=message):
        run(regrid, tmp_path, tmp_path / "field.npy", "--weights", tmp_path / "weights.nc", *words)


def check_graph(folder, edges):
    nodes, saved = np.flatnonzero((edges | edges.T).any(axis=1)), np.load(folder / "graph.npz")
    assert_array_equal(saved["nodes"], nodes)
    n, edges = len(nodes), edges[np.ix_(nodes, nodes)]
    walk = np.where(edges.any(axis=1, keepdims=True), unit_rows(edges * 1.0, 1), 1 / n)
    ranks = np.linalg.solve(np.eye(n) - 0.85 * walk.T, np.full(n, 0.15 / n))
    assert_allclose(saved["ranks"], ranks, atol=1e-8)
    links = (edges | edges.T) * (1 - np.eye(n))
    assert saved["triangles"] == np.trace(links @ links @ links) / 6 > 0
    flow = unit_rows(links + np.eye(n), 1)
    for _ in range(30):
        flow = unit_rows(flow, np.inf) @ flow
        flow = unit_rows((flow * (flow >= graphs.TRICKLE)) ** 2, 1)
    count, clusters = connected_components(flow > 0, directed=False)
    assert 1 < count < n / 2
    assert_array_equal(saved["clusters"], clusters)


def test_graphs(launch, tmp_path):
    edges = generated.edges(64).to_numpy()
    launch(graphs, 64, "edges.txt", lambda path: np.savetxt(path, np.argwhere(edges), "%d"))
    check_graph(tmp_path, edges)


def test_large_cliques_of_named_nodes_are_clusters(tmp_path):
    pairs = [
        (f"{c}{i}", f"{c}{j}")
        for c, n in (("a", 400), ("b", 5))
        for i, j in np.argwhere(np.tri(n, k=-1))
    ]
    (tmp_path / "edges.csv").write_text(
        "".join(f"{i},{j}\n" for i, j in [("from", "to"), ("a0", "b0"), *pairs])
    )
    run(graphs, tmp_path, tmp_path / "edges.csv")
    saved = np.load(tmp_path / "graph.npz")
    assert saved["clusters"].tolist() == [name[0] == "b" for name in saved["nodes"]]
    assert len(saved["nodes"]) == 405


def test_graph_of_ratings(data, tmp_path):
    """Uses the file's first ratings, among which some people rate nobody."""
    with gzip.open(data / "tables/soc-sign-bitcoinotc.csv.gz", "rb") as file:
        (tmp_path / "some.csv").write_bytes(b"".join(file.readlines()[:600]))
    run(graphs, tmp_path, tmp_path / "some.csv", "--columns", "v1", "v2")
    pairs = np.loadtxt(tmp_path / "some.csv", int, delimiter=",", skiprows=1, usecols=(0, 1))
    edges = np.zeros((pairs.max() + 1,) * 2, bool)
    edges[*pairs.T] = True
    check_graph(tmp_path, edges)


def checked_loops(folder, contacts, reach, threshold):
    n, x = len(contacts), np.zeros(contacts.shape)
    for distance in range(reach + 11):
        counts = contacts.diagonal(distance)
        x[range(n - distance), range(distance, n)] = counts / max(counts.mean(), 1e-300)
    i, j = np.nonzero(np.triu(np.tri(n, k=reach), 10))
    around = sliding_window_view(np.pad(x, 5), (11, 11))[i, j].reshape(len(i), -1)
    scores, spot = np.zeros_like(x), (hic.SPOT - hic.SPOT.mean()).reshape(1, -1)
    scores[i, j] = unit_rows(around - around.mean(axis=1, keepdims=True), 2) @ unit_rows(spot, 2)[0]
    is_peak = (scores >= threshold) & (scores == scipy.ndimage.maximum_filter(scores, 11))
    loops = np.loadtxt(folder / "loops.csv", delimiter=",", skiprows=1, ndmin=2)
    assert_allclose(loops, np.column_stack([*is_peak.nonzero(), scores[is_peak]]), rtol=1e-9)
    return loops[:, :2]


def test_hic(launch, tmp_path):
    contacts = generated.contacts(300)
    launch(hic, 300, "map.mtx", contacts.write)
    loops = checked_loops(tmp_path, contacts.to_numpy(), 200, 0.6)
    assert_array_equal(loops.T, generated.loop_anchors(300))


def test_unmapped_bins_hold_no_contacts(tmp_path):
    contacts = generated.contacts(300).to_numpy().astype(float)
    contacts[290] = contacts[:, 290] = np.nan
    np.save(tmp_path / "map.npy", contacts)
    run(hic, tmp_path, tmp_path / "map.npy")
    assert len(checked_loops(tmp_path, np.nan_to_num(contacts), 200, 0.6)) == 2


def test_hic_of_a_cool_file(data, tmp_path):
    path = data / "images/hg19.GM12878-MboI.matrix.2000kb.cool"
    run(hic, tmp_path, path, "--reach", 20, "--threshold", 0.35)
    with h5py.File(path) as file:
        upper = np.zeros((file.attrs["nbins"],) * 2)
        upper[file["pixels/bin1_id"][:], file["pixels/bin2_id"][:]] = file["pixels/count"][:]
    assert len(checked_loops(tmp_path, upper, 20, 0.35))


def check_features(folder, recording, weights):
    frames = (recording["t"] - recording["t"].min()) // 5000
    counts = np.zeros((int(frames.max()) + 1, 2, *recording["shape"]), "f4")
    np.add.at(counts, (frames, recording["p"].astype(int), recording["y"], recording["x"]), 1)
    saved, pooling = np.load(folder / "features.npz"), ((2, 2), (2, 2), [(0, 0)] * 2, (1, 1), False)
    for name, sites in (
        ("ordinary", 1 + 0 * counts[:, :1]),
        ("submanifold", counts.any(1, keepdims=True)),
    ):
        x, sites = counts, sites.astype("f4")
        for layer in range(3):
            if layer == 2:
                x, sites = (windows.pool("max", image, *pooling) for image in (x, sites))
            patches = sliding_window_view(windows.padded(x, [(1, 1)] * 2), (3, 3), (2, 3))
            y = np.einsum("nchwrs,kcrs->nkhw", patches, weights[f"{layer}.weight"], optimize=True)
            x = np.maximum(y + weights[f"{layer}.bias"][:, None, None], 0) * sites
        assert_allclose(saved[name], x.mean(axis=(2, 3), dtype=float), rtol=1e-4, atol=1e-8)
    assert (folder / "events.png").read_bytes().startswith(b"\x89PNG")


def test_events(launch, tmp_path):
    recording = generated.events(2)
    launch(events, 2, "events.npz", lambda path: np.savez(path, **recording))
    check_features(tmp_path, recording, generated.layers())


def test_events_of_a_camera(data, tmp_path):
    recording = dict(np.load(data / "images/dvs_320x240_events.npz"))
    recording |= {name: recording[name][:600] for name in "txyp"}
    weights = {name: -array for name, array in generated.layers().items()}
    np.savez(tmp_path / "some.npz", **recording)
    np.savez(tmp_path / "weights.npz", **weights)
    run(events, tmp_path, tmp_path / "some.npz", "--weights", tmp_path / "weights.npz")
    check_features(tmp_path, recording, weights)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (single_cell, "--min-genes"),
        (regrid, "time, y, x"),
        (graphs, "square"),
        (hic, "square"),
        (events, "t, x, y"),
        (names, "header"),
    ],
)
def test_a_file_of_the_wrong_kind_is_refused(script, message, tmp_path):
    ds.eye(3, 4).write(tmp_path / "a.npy")
    with pytest.raises(SystemExit, match=message):
        run(script, tmp_path, tmp_path / "a.npy")


def test_the_benchmark_counts_and_stops_a_whole_process_tree():
    child = "import sys, signal; held = b'x' * 10**8; signal.pause()"
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    usage = measure([sys.executable, "-c", parent], 1e8)
    assert usage.peak_bytes > 1e8 and usage.stopped_by == "memory"
    with pytest.raises(subprocess.SubprocessError, match="the cause"):
        measure([sys.executable, "-c", "raise SystemExit('the ' + 'cause')"], 1e9)


def check_strokes(printed):
    first, last, sites, before, after = map(
        float, re.findall(r"\d[\d.]*", printed.replace(",", ""))
    )
    assert last < first / 3 and after < before / 3 and before < sites


def test_strokes(tmp_path, capsys):
    run(strokes, tmp_path, "--size", 300, "--steps", 60)
    check_strokes(capsys.readouterr().out)


def test_strokes_of_real_digits_on_a_cluster(tmp_path, data, cluster):
    """As a command, since workers cannot import the model's class."""
    file, address = data / "images" / "mnist_32x32_1200.mtx.gz", cluster.scheduler_address
    words = [file, "--size", 300, "--steps", 60, "--scheduler", address, "--into", tmp_path]
    command = [sys.executable, strokes.__file__, *map(str, words)]
    check_strokes(subprocess.run(command, check=True, capture_output=True, text=True).stdout)
