"""Point clouds into voxels, against a loop over the points."""

import math
from collections import defaultdict
from fractions import Fraction

import dask
import dask.array as da
import numpy as np
import pytest

import dsparse as ds

CELL, BOUNDS, GRID = (0.5, 0.25, 2), [(-2, 2), (0, 1.1), (-4, 4)], (8, 5, 4)
MERGES = {"sum": np.sum, "min": np.min, "max": np.max, "mean": np.mean}


def voxels_of(points, features, cell, bounds):
    voxels = defaultdict(list)
    for point, row in zip(points.tolist(), features, strict=True):
        axes = list(zip(point, cell, bounds, strict=True))
        if all(low <= x < high for x, _, (low, high) in axes):
            voxels[tuple(math.floor((x - low) / side) for x, side, (low, _) in axes)].append(row)
    return voxels


def expected_of(points, features, merge):
    dense = np.zeros((1, *GRID, features.shape[1]))
    for voxel, rows in voxels_of(points, features, CELL, BOUNDS).items():
        dense[0, *voxel] = merge(rows, axis=0)
    return dense


def cloud(count=900):
    rng = np.random.default_rng(0)
    points = rng.normal(0.5, (1.5, 0.5, 3), (count, 3))
    points[::7] = points[::7].round()  # on edges, the bounds' too
    points[:3, 1] = np.nan, np.inf, -np.inf
    return points, rng.integers(-3, 4, (count, 3)).astype("i2")


def lazy(array):
    return da.from_array(array, (200, 2))


def of_unknown_chunks(array):
    """Some of its chunks turn out to be empty."""
    doubled = da.from_array(np.concatenate([array, array]), (200, 2))
    return doubled[da.arange(len(doubled), chunks=200) < len(array)]


@pytest.mark.parametrize("duplicates", MERGES)
@pytest.mark.parametrize(
    ("as_points", "as_features"),
    [
        (np.asarray, np.asarray),
        (lazy, np.asarray),
        (np.asarray, lazy),
        (lazy, lambda array: da.from_array(array, 333)),
        (of_unknown_chunks, of_unknown_chunks),
    ],
)
def test_features_merge_in_each_voxel(as_points, as_features, duplicates, anywhere):
    points, features = cloud()
    t = ds.voxelize(as_points(points), CELL, BOUNDS, as_features(features), duplicates=duplicates)
    assert t.dtype == ("f8" if duplicates == "mean" else "i2")
    np.testing.assert_allclose(t.to_numpy(), expected_of(points, features, MERGES[duplicates]))


@pytest.mark.parametrize("convert", [np.asarray, lazy, of_unknown_chunks])
def test_points_are_counted(convert):
    points, _ = cloud()
    expected = expected_of(points, np.ones((len(points), 1)), np.sum).astype("i8")
    actual = ds.voxelize(convert(points), CELL, BOUNDS).to_numpy()
    np.testing.assert_array_equal(actual, expected, strict=True)
    with pytest.raises(ValueError, match="more than once"):
        ds.voxelize(convert(points), CELL, BOUNDS, duplicates="error").compute()
    assert ds.voxelize(convert(points + 100), CELL, BOUNDS).compute().nnz == 0


def test_many_blocks(anywhere):
    rng = np.random.default_rng(0)
    points, features = rng.normal(0, 30, (60_000, 2)), rng.random((60_000, 2), "f4")
    grid = (1, [(-(10**8), 10**8)] * 2)
    voxels = sorted(voxels_of(points, features, (1, 1), grid[1]).items())
    with dask.config.set({"dsparse.task-memory": "1 MB"}):
        t = ds.voxelize(da.from_array(points, (9000, 2)), *grid, features).persist()
    assert t.dtype == "f4" and sum(t.formats.values()) > 1
    coords, rows = t.to_sites()
    np.testing.assert_array_equal(coords[1:].T, [voxel for voxel, _ in voxels])
    np.testing.assert_allclose(rows, [np.mean(rows, 0, float) for _, rows in voxels], 1e-7)


def test_dask_points_are_read_once_and_only_when_computed():
    reads = []

    def read(chunk):
        reads.append(len(chunk))
        return chunk

    points = da.from_array(cloud()[0], (300, 3)).map_blocks(read, meta=np.empty((0, 0)))
    t = ds.voxelize(points, CELL, BOUNDS)
    assert not reads
    t.compute()
    assert reads == [300] * 3


@pytest.mark.parametrize("convert", [np.asarray, lazy])
def test_later_changes_to_the_arrays_have_no_effect(convert):
    points, features = np.array([[0.5], [1.5]]), np.array([3.0, 4.0])
    t = ds.voxelize(convert(points), 1, [(0, 2)], features)
    features[:] = 0
    assert t.to_numpy().tolist() == [[[3], [4]]]


def test_a_float32_point_lies_where_its_exact_value_does():
    edges = (np.arange(1, 1600) * 0.05 - 40).astype("f4")
    points = np.concatenate([np.nextafter(edges, np.float32(end)) for end in (-99, 99)] + [edges])
    points = points[(points % 0.25 != 0) & (abs(points) > 0.01)]  # no float64 rounding decides
    exact = [math.floor((Fraction(x) + 40) * 20) for x in points.tolist()]
    assert (np.floor((points + np.float32(40)) / np.float32(0.05)) != exact).any()
    counts = ds.voxelize(points[:, None], 0.05, [(-40, 40)]).to_numpy().ravel()
    np.testing.assert_array_equal(counts, np.bincount(exact, minlength=1600))


@pytest.mark.parametrize(
    ("cell", "low", "high", "size"),
    [
        (0.3, 0, 2.1, 7),
        (0.1, 0, 0.3, 3),
        (0.1, 0, 3 * 0.1, 3),
        (0.1, 4_000_000.1, 4_000_000.4, 3),
        (np.float32(0.16), 0, 69.12, 432),
        (0.05, np.float32(0), np.float32(70.4), 1408),
        (0.3, 0, 1, 4),
        (5, 0, 1, 1),
        (1, 0, 10**12 + 0.5, 10**12 + 1),
    ],
)
def test_the_grid_ends_at_the_high_bound(cell, low, high, size):
    points = [[float(low)], [np.nextafter(float(high), -np.inf)], [float(high)]]
    t = ds.voxelize(points, cell, [(low, high)])
    assert t.shape == (1, size, 1) and t.sum().compute() == 2
    assert t.to_coo()[0][1].tolist() == sorted({0, size - 1})


@pytest.mark.parametrize("convert", [np.asarray, lambda frame: da.from_array(frame, (5000, 4))])
def test_a_lidar_frame(convert, data):
    frame = np.fromfile(data / "lidar" / "kitti_000008.bin", "<f4").reshape(-1, 4)
    grid = (0.05, 0.05, 0.1), [(0, 70.4), (-40, 40), (-3, 1)]
    voxels = sorted(voxels_of(frame[:, :3], frame, *grid).items())
    t = ds.voxelize(convert(frame)[:, :3], *grid, convert(frame))
    coords, rows = t.to_sites()
    assert (t.shape, t.dtype) == ((1, 1408, 1600, 40, 4), "f4") and abs(len(rows) - 13_090) < 10
    np.testing.assert_array_equal(coords[1:].T, [voxel for voxel, _ in voxels])
    np.testing.assert_allclose(rows, [np.mean(rows, 0, float) for _, rows in voxels], 1e-7)


P, B = np.zeros((4, 2)), [(0, 1), (0, 1)]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((P[0], 1, B), ValueError, r"\(n, d\), not \(2,\)"),
        ((P + 1j, 1, B), TypeError, "real numbers, not complex128"),
        ((P.T, 1, B), ValueError, r"each of 4 axes.*\(2, 4\)"),
        ((P, 0, B), ValueError, "cell=0 must be one positive"),
        ((P, (1, 1, 1), B), ValueError, "cell=.* each of 2 axes"),
        ((P, np.nan, B), ValueError, "cell=nan must hold finite"),
        ((P, 1, [(0, np.inf), (0, 1)]), ValueError, "bounds=.* finite"),
        ((P, 1, [(0, 1), (1, 1)]), ValueError, "low below its high"),
        ((P, 1e-300, B), ValueError, r"over 2\*\*53 voxels"),
        ((P, 1e-12, B), ValueError, "too large"),
        ((P, 1, B, np.ones((3, 2))), ValueError, r"row for each point.*\(3, 2\).*\(4, 2\)"),
        ((P, 1, B, ["a"] * 4), TypeError, "features must hold numbers"),
        ((of_unknown_chunks(cloud()[0]), 1, BOUNDS, cloud()[1]), ValueError, "compute_chunk_sizes"),
    ],
)
def test_wrong_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        ds.voxelize(*arguments)


def test_chunks_that_turn_out_to_differ_are_refused():
    points = da.zeros((4, 2), chunks=4)
    t = ds.voxelize(points[da.arange(4) < 3], 1, B, points[da.arange(4) < 2])
    with pytest.raises(ValueError, match="3 points came with 2 rows"):
        t.compute()
